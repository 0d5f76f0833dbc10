from dataclasses import replace
from functools import partial

from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.machine.ownership.facts import ReadOwnership
from sparkform.resources.machine.ownership.operations import plan_ownership
from sparkform.resources.machine.platform.facts import ReadProfile
from sparkform.runtime import jobs
from sparkform.runtime.operation import Change, Changes, carry_out, operation
from sparkform.runtime.remote import here
from sparkform.verbs.removal.facts import ReadDiskUsage
from sparkform.verbs.removal.plan import plan_destroy, plan_prune, query


@operation
def delete_unused(node: Node, previous: bool) -> Changes[None]:
    here().read_ahead(ReadOwnership(), asked := ReadProfile(node.spec.uses_gpu))
    profile = here().read(asked)
    return _remove(node, plan_prune(node, profile, here().read(query(node, profile)), previous))


@operation
def remove_everything(node: Node, models: bool, data: bool) -> Changes[None]:
    here().read_ahead(ReadOwnership(), usage := ReadDiskUsage(node.spec.storage))
    return _remove(node, plan_destroy(here().read(usage), models, data))


def _remove(node: Node, plan: Plan) -> Changes[None]:
    """Each step tells what it had to leave."""

    def perform(step: Step) -> None:
        for line in jobs.perform(here(), step.request):
            here().warn(line)

    yield from carry_out(plan_ownership(node))
    yield from carry_out(replace(plan, steps=[]))
    yield from (Change.of(step, partial(perform, step)) for step in plan.steps)
