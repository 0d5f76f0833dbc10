import sys

from sparkform.fleet.budget import budget_of
from sparkform.fleet.node import Member, Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.gateway.desired import GatewayHost
from sparkform.resources.gateway.endpoints import endpoint_lines
from sparkform.resources.gateway.facts import ReadGateway
from sparkform.resources.gateway.host.routes import MakeIdentity
from sparkform.resources.gateway.keys.facts import ReadKeys
from sparkform.resources.gateway.keys.operations import with_hashes
from sparkform.resources.gateway.plan import plan_routes, plan_unit
from sparkform.resources.machine.platform.facts import ReadProfile
from sparkform.resources.units.operations import Switching, begin_switch, read_units
from sparkform.resources.units.plan import query as units_query
from sparkform.resources.workloads.states import PAUSED
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.operation import Changes, carry_out, converging
from sparkform.runtime.pyinfra_internals import has_executed_all
from sparkform.runtime.remote import Remote, here
from sparkform.runtime.run import Run, node_of
from sparkform.runtime.width import width_of


@converging
def make_identity(node: Node) -> Changes[None]:
    if node.spec.gateway and not here().read(ReadGateway()).certificate:
        yield from carry_out(Plan([Step(MakeIdentity(), ["make the gateway's own certificate"])]))


@converging
def set_gateway(node: Node) -> Changes[None]:
    """Route to what is declared, and also to what has yet to leave a host."""
    if gateway := node.spec.gateway:
        seen = read_hosts(node, node.fleet.gateways, see)
        if address := seen[node.name].gateway.interfaces.get(gateway.listen):
            here().run.gateway_addresses[node.name] = address
        yield from carry_out(plan_routes(node, with_hashes(node, gateway), seen))
        yield from begin_switch(Switching(plan_unit(node, seen[node.name])))


@converging
def trim_gateway(node: Node) -> Changes[None]:
    """Drop the routes to what the switch has removed. A plan cannot know them yet."""
    if (gateway := node.spec.gateway) and here().run.state.is_executing:
        seen = read_hosts(node, node.fleet.gateways, see)
        yield from carry_out(plan_routes(node, with_hashes(node, gateway), seen))


def see(node: Node, remote: Remote) -> GatewayHost:
    profile = ReadProfile(node.spec.uses_gpu)
    remote.read_ahead(ReadGateway(), ReadKeys(), units_query(node), profile)
    capacity = budget_of(node, remote.read(profile).memory).capacity
    return GatewayHost(remote.read(ReadGateway()), read_units(node, remote), capacity)


def one_url(run: Run) -> list[str]:
    """Give the lines on the first gateway that a run has converged, or on one that is open."""
    failed = {node.name for host in run.state.failed_hosts if (node := node_of(host))}
    converged = {node.name: node for node in run.serving if node.name not in failed}
    if not converged or not has_executed_all(run.state):
        return []

    def doubts(member: Member) -> str:
        if (host := member.node.name) not in converged:
            return f"{host} failed" if host in failed else f"{host} was not in this run"
        return PAUSED if run.resting.get((host, member.name)) == PAUSED else ""

    gateways = next(iter(converged.values())).fleet.gateways
    for name in sorted(gateways, key=lambda name: gateways[name].listen == "localhost"):
        if node := converged.get(name):
            hostname = run.gateway_addresses.get(name, run.hostname(node))
            is_narrow = bool(width_of(sys.stdout))
            return endpoint_lines(node, gateways[name], hostname, is_narrow, doubts)
    return []
