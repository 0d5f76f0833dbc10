"""Services and their workers, as a kind of workload."""

from pathlib import PurePosixPath

from sparkform.fleet.node import Member, Node
from sparkform.lock.gguf_names import quant_named
from sparkform.lock.pins import model_key
from sparkform.resources.units.host.load import ReadLoad
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.kind import Kind, Locality, Offer
from sparkform.resources.workloads.services import desired, states
from sparkform.resources.workloads.services.endpoints import curl_parts
from sparkform.resources.workloads.services.host.checkup import Checkup
from sparkform.resources.workloads.services.host.smoke import ServiceSmokeTest
from sparkform.resources.workloads.states import Look, State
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
        if not (smoke_test := self.smoke_test(workload)):
            return None
        return Checkup(workload.unit, smoke_test, desired.drafted_query(workload, None, asks=True))

    def load(self, workload: Member) -> ReadLoad:
        engine = workload.engine
        metrics = {figure: list(names) for figure, names in engine.load_metrics.items()}
        metrics |= {"running": [engine.busy_metric]} if engine.busy_metric else {}
        return ReadLoad(workload.unit, {} if workload.is_worker else metrics)

    def offer(self, workload: Member) -> Offer | None:
        service, lock, model = workload.service, workload.node.lock, workload.service.model
        if workload.is_worker or not service.enabled or not model:
            return None
        pinned = lock.models.get(model_key(model, "gguf"))
        file = pinned.files[0].name if pinned else model.path or ""
        context = workload.engine.longest_request(service, workload.head_spec, lock)
        name = model.repo or PurePosixPath(file or str(model)).name
        return Offer(name, quant_named(file), context)

    def state(self, workload: Member, look: Look) -> State:
        probe = self.probe(workload)
        found = look.read(probe) if probe else None
        state = states.of_service(workload, look, found)
        if workload.service.probed_by == "chat" and state.word in ("answering", "busy"):
            state = states.with_cache_use(state, workload, look.load)
        if found and found.drafted and state.word in ("answering", "senseless"):
            state = states.with_drafting(state, workload, found.drafted)
        return state


KIND = Services()
