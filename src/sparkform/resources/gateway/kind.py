"""The gateway, as a kind of workload."""

from sparkform.agent.paths import GATEWAY_UNIT
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Step
from sparkform.resources.gateway.desired import NAME, HostedGateway, socket_units, version_of
from sparkform.resources.gateway.facts import ReadGateway
from sparkform.resources.gateway.host.routes import JOB, RemoveGateway
from sparkform.resources.gateway.keys.facts import ReadKeys
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.kind import Kind, Locality
from sparkform.resources.workloads.states import Look, State, hung, if_down


class Gateways(Kind[HostedGateway]):
    # It starts before the others change, and goes after them.
    has_own_switch = True

    def declared(self, node: Node) -> list[HostedGateway]:
        return [HostedGateway(node)] if node.spec.gateway else []

    def version(self, workload: HostedGateway, locality: Locality) -> Version:
        return version_of(workload)

    def other_units(self, workload: HostedGateway) -> dict[str, str]:
        return socket_units()

    def queries(self, node: Node) -> list[ReadGateway | ReadKeys]:
        return [ReadKeys(), ReadGateway()] if node.spec.gateway else [ReadKeys()]

    def afterwards(self, node: Node, found: UnitFacts) -> list[Step]:
        step = Step(RemoveGateway(JOB, "the gateway"), ["remove the gateway"], gone=[NAME])
        return [step] if GATEWAY_UNIT in found.records and not node.spec.gateway else []

    def probe(self, workload: HostedGateway) -> ReadGateway:
        return ReadGateway()

    def state(self, workload: HostedGateway, look: Look) -> State:
        is_answering = look.read(ReadGateway()).running
        return if_down(workload, look) or (State("answering") if is_answering else hung(workload))


KIND = Gateways()
