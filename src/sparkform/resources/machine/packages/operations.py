from dataclasses import replace
from functools import partial

from sparkform.fleet.node import Node
from sparkform.fleet.plan import Step
from sparkform.resources.machine.packages.desired import packages_of
from sparkform.resources.machine.packages.plan import doing_without, plan, query
from sparkform.runtime.jobs import perform
from sparkform.runtime.operation import Change, Changes, carry_out, converging
from sparkform.runtime.remote import here


@converging
def install_packages(node: Node) -> Changes[set[str]]:
    """Give the optional packages that the host does without."""
    found = here().read(query(node))
    made = plan(node, found)
    lacking = found.unavailable.intersection(packages_of(node).optional) - found.installed

    def install(step: Step) -> None:
        failed = perform(here(), step.request)
        for name in failed:
            here().warn(doing_without(name))
        lacking.update(failed)

    yield from carry_out(replace(made, steps=[]))
    yield from (Change(partial(install, step), *step.lines) for step in made.steps)
    return lacking
