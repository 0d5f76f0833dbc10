import sys
from dataclasses import replace

from sparkform.fleet.node import Node
from sparkform.fleet.plan import Step
from sparkform.resources.content.builds.facts import ReadBuilds
from sparkform.resources.content.images.plan import query as images_query
from sparkform.resources.machine.platform.facts import ReadPlatform
from sparkform.resources.machine.platform.host import RecordHealthy
from sparkform.resources.units.operations import Switching, begin_switch, read_units, turn_of
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.plan import query as units_query
from sparkform.resources.workloads.kind import WorkloadFacts, kinds
from sparkform.resources.workloads.managed.operations import owners_units
from sparkform.resources.workloads.plan import endpoint_lines, plan, resting, starts_in_step
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.operation import Changes, converging
from sparkform.runtime.pyinfra_internals import has_executed_all
from sparkform.runtime.remote import Remote, here
from sparkform.runtime.run import Run, node_of
from sparkform.runtime.width import width_of
from sparkform.spec import BadInput


def read_workloads(node: Node, remote: Remote) -> WorkloadFacts:
    platform, builds, images = ReadPlatform(node.spec.uses_gpu), ReadBuilds(), images_query(node)
    own = (query for kind in kinds() for query in kind.queries(node))
    remote.read_ahead(platform, builds, images, units_query(node), *own)
    return WorkloadFacts(
        **vars(read_units(node, remote)),
        profile=remote.read(platform).profile,
        builds=remote.read(builds).builds,
        fingerprints=remote.read(images).fingerprints,
    )


@converging
def switch_workloads(node: Node) -> Changes[Switching]:
    switching = _switching(node)
    platform = here().read(ReadPlatform(node.spec.uses_gpu))
    if node.members and platform.versions != platform.last_healthy:
        line = "record that it is healthy on this platform"
        switching.afterwards.append(Step(RecordHealthy(platform.versions), [line]))
    for kind in kinds():
        switching.afterwards += kind.afterwards(node, switching.plan.found)
    if here().run.state.is_executing:
        here().run.serving.append(node)
    here().run.resting |= {(node.name, n): w for n, w in resting(switching.plan).items()}
    switching.turn = turn_of(node, _plan)
    if not switching.turn.number:
        yield from begin_switch(switching)
    return switching


def endpoints(run: Run) -> dict[str, list[str]]:
    """Say where the services are, of each host that a run has converged."""
    failed = {node.name for host in run.state.failed_hosts if (node := node_of(host))}
    is_narrow = bool(width_of(sys.stdout))
    return {
        node.name: endpoint_lines(
            node,
            run.hostname(node),
            run.report(node.name).answered,
            is_narrow,
            run.unreached,
            run.resting,
        )
        for node in run.serving
        if node.name not in failed and has_executed_all(run.state)
    }


def _switching(node: Node) -> Switching:
    plans = read_hosts(node, [host for one in node.workloads for host in one.devices], _plan)
    start, problems = starts_in_step(own := plans[node.name], plans)
    repair = {unit: reason for unit, reason in own.repair.items() if unit not in start}
    return Switching(replace(own, start=start, repair=repair), problems)


def _plan(node: Node, remote: Remote) -> UnitPlan:
    found = read_workloads(node, remote)
    made = plan(node, found, owners_units(remote, found), remote.read, remote.run.accepted_data)
    if problems := [p for kind in kinds() for p in kind.obstacles(node, made, remote.read)]:
        raise BadInput(problems)
    return made
