"""Services and their workers, as a kind of workload."""

from sparkform.agent.paths import API_KEY
from sparkform.fleet.node import Member, Node
from sparkform.resources.units.records import Record, Version
from sparkform.resources.workloads.kind import Kind, Locality
from sparkform.resources.workloads.services import desired, states
from sparkform.resources.workloads.services.endpoints import curl_parts
from sparkform.resources.workloads.services.host.checkup import Checkup
from sparkform.resources.workloads.services.host.smoke import ServiceSmokeTest
from sparkform.resources.workloads.states import APPLY, Look, State
from sparkform.spec import Secret


class Services(Kind[Member]):
    def declared(self, node: Node) -> list[Member]:
        parked = (name for name, service in node.spec.services.items() if not service.enabled)
        return [*node.members, *(Member(node, node.name, name) for name in parked)]

    def secrets(self, workload: Member) -> dict[str, Secret]:
        return desired.secrets_of(workload)

    def version(self, workload: Member, locality: Locality) -> Version:
        return desired.version_of(workload, desired.place(workload, *locality))

    def smoke_test(self, workload: Member) -> ServiceSmokeTest | None:
        return None if workload.is_worker else desired.smoke_test_of(workload)

    def example(self, workload: Member, url: str) -> list[str]:
        return curl_parts(workload, url, workload.service.key)

    def probe(self, workload: Member) -> Checkup | None:
        return (
            Checkup(workload.unit, smoke_test)
            if (smoke_test := self.smoke_test(workload))
            else None
        )

    def state(self, workload: Member, look: Look, cure: str = APPLY) -> State:
        probe = self.probe(workload)
        state = states.of_service(workload, look, look.read(probe) if probe else None)
        current = look.units.records.get(workload.unit, Record()).current
        key_file = current.secrets.get(API_KEY) if current else None
        if workload.service.probed_by == "chat" and state.word in ("answering", "busy"):
            cached = look.read(desired.cache_query(workload, key_file))
            state = states.with_cache_use(state, workload, cached)
        if state.word in ("answering", "senseless"):
            drafted = look.read(desired.drafted_query(workload, key_file, asks=True))
            state = states.with_drafting(state, workload, drafted)
        return state


KIND = Services()
