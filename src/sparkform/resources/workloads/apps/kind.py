"""Apps, as a kind of workload."""

from collections.abc import Collection, Iterator

from sparkform.agent.system import format_size, format_time
from sparkform.fleet.node import Node
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.apps import plan
from sparkform.resources.workloads.apps.desired import HostedApp, version_of
from sparkform.resources.workloads.apps.facts import ReadVolumes
from sparkform.resources.workloads.apps.host.container import ReadOverrun
from sparkform.resources.workloads.apps.host.network import ReachGateway, RunAppSmokeTest
from sparkform.resources.workloads.kind import Kind, Locality
from sparkform.resources.workloads.states import APPLY, PAUSED, Look, Read, State, read_logs
from sparkform.spec import Problem, Secret
from sparkform.spec.problems import Invalid


class Apps(Kind[HostedApp]):
    def declared(self, node: Node) -> list[HostedApp]:
        return [HostedApp(node, name) for name in node.spec.apps]

    def secrets(self, workload: HostedApp) -> dict[str, Secret]:
        return workload.secrets

    def version(self, workload: HostedApp, locality: Locality) -> Version:
        return version_of(workload, locality.profile, locality.fingerprints, locality.secrets)

    def smoke_test(self, workload: HostedApp) -> ReachGateway | None:
        gateway = workload.node.spec.gateway
        return ReachGateway(gateway.port) if gateway and workload.spec.uses_gateway else None

    def queries(self, node: Node) -> list[ReadVolumes]:
        return plan.volume_queries(node)

    def complete(
        self, node: Node, made: UnitPlan, read: Read, accepted: Collection[str]
    ) -> Iterator[Problem]:
        return plan.hand_data_on(node, made, plan.read_volumes(node, read), accepted)

    def obstacles(self, node: Node, made: UnitPlan, read: Read) -> Iterator[Problem]:
        for query in plan.room_queries(made):
            if lack := read(query):
                fault = Invalid(lack, "run `sparkform prune`, or move `storage`", at=("volumes",))
                yield node.fleet.problem(fault, *HostedApp(node, query.version.service).at)

    def state(self, workload: HostedApp, look: Look) -> State:
        state, name = super().state(workload, look), workload.name
        if state.word == PAUSED:
            return state
        smoke_test = None if state.fault else self.smoke_test(workload)
        if smoke_test and (why := look.read(RunAppSmokeTest(workload.unit, smoke_test)).failure):
            state = State("mute", Invalid(f"{name} runs, but {why}", read_logs(workload)))
        if (overrun := look.read(ReadOverrun(workload.unit))).limit != workload.spec.memory:
            return state
        when = format_time(overrun.time)
        cause = f"{name} took more than its `memory` of {format_size(overrun.limit)} at {when}"
        fault = Invalid(f"{cause}, and was ended", f"raise its `memory`, and {APPLY}")
        return state._replace(fault=fault)


KIND = Apps()
