"""Compare a gateway with what it should be."""

from collections.abc import Iterator, Mapping

from sparkform.agent.system import format_size
from sparkform.fleet.certificates import Expiry, declared_expiry, expiry
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.gateway.desired import (
    GatewayHost,
    HostedGateway,
    routing_of,
    socket_units,
    version_of,
)
from sparkform.resources.gateway.facts import GatewayFacts
from sparkform.resources.gateway.host.config import wording_of
from sparkform.resources.gateway.host.peers import peer_backend
from sparkform.resources.gateway.host.routes import JOB, SetRoutes
from sparkform.resources.gateway.records import Routing, Served
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import latest_versions
from sparkform.resources.workloads.states import APPLY
from sparkform.spec import Gateway, Problem
from sparkform.spec.gateway import GATEWAY_MEMORY
from sparkform.spec.problems import Invalid


def plan_routes(node: Node, gateway: Gateway, seen: Mapping[str, GatewayHost]) -> Plan:
    found = seen[node.name].gateway
    try:
        routing, files = routing_of(node, gateway, seen)
    except Invalid as error:
        return Plan(problems=[node.fleet.problem(error, "hosts", node.name)])
    made = Plan(unset=list(map(str, files.kept)))
    if gateway.tls and (end := declared_expiry(gateway.tls)):
        made.warnings.append(str(end.fault))
    if unknown := sorted(node.fleet.gateways.keys() - {node.name, *routing.peers}):
        cure = "run `sparkform apply` with no --limit while all of them are on"
        made.warnings.append(f"its gateway cannot route to {', '.join(unknown)} yet; {cure}")
    if gateway.listen not in ("localhost", "lan", *found.interfaces):
        cause = f"it has no interface {gateway.listen}"
        made.warnings.append(f"{cause}, so the gateway listens on loopback alone until it has")
    if changes := list(_differences(found, routing)):
        job = SetRoutes(JOB, "the gateway", routing, socket_units(), files.contents)
        made.steps.append(Step(job, [f"set the gateway's routes: {', '.join(changes)}"]))
    return made


def plan_unit(node: Node, seen: GatewayHost) -> UnitPlan:
    """It starts before the services change, while they may still hold the memory that it claims."""
    held = sum(one.claim for one in latest_versions(seen.units.records))
    made = UnitPlan(seen.units, max(seen.capacity, held + GATEWAY_MEMORY))
    made.want(version_of(HostedGateway(node)), "the gateway")
    return made


def faults_of(
    node: Node, gateway: Gateway, seen: Mapping[str, GatewayHost]
) -> Iterator[Invalid | Problem]:
    """Give what `status` should say, beyond whether it runs."""
    made, found = plan_routes(node, gateway, seen), seen[node.name].gateway
    yield from made.problems
    due = [line for step in made.steps for line in step.lines]
    due += plan_unit(node, seen[node.name]).drift().values()
    yield from (Invalid(f"the gateway is not as declared: {line}", APPLY) for line in due)
    if (end := expiry_of(found)) and end.is_past:
        yield end.fault
    if gateway.listen not in ("localhost", "lan") and not found.interfaces.get(gateway.listen):
        cause = f"{gateway.listen} has no address, so the gateway listens on loopback alone"
        yield Invalid(cause, "bring it up, or correct `listen`")
    for name, peer in found.routing.peers.items() if found.routing else ():
        if why := found.down.get(f"{peer_backend(name)}/hop"):
            yield Invalid(
                f"its gateway cannot reach {name}'s at {peer.address}:{peer.port} ({why})",
                f"see that {name} is on and lets that port in; then run `sparkform apply`",
            )


def expiry_of(found: GatewayFacts) -> Expiry | None:
    return expiry(found.chain, "the gateway's certificate") if found.chain else None


def _differences(found: GatewayFacts, new: Routing) -> Iterator[str]:
    if not (old := found.routing):
        yield f"{', '.join(new.aliases) or 'no model yet'}, on port {new.port}"
        return
    named = [*_settings(old, new), *_keys(old, new), *_hosts(old, new)]
    if named or old != new:
        yield from named or ["its record is out of date"]
    elif found.running not in (None, new.digest):
        yield "it runs with others"
    elif not (found.is_whole and found.has_sockets and found.socket_units == socket_units()):
        yield "its files need mending"


def _settings(old: Routing, new: Routing) -> Iterator[str]:
    if old.port != new.port:
        yield f"port {old.port} -> {new.port}"
    if old.listen != new.listen:
        yield f"listen {old.listen} -> {new.listen}"
    if old.max_body != new.max_body:
        yield f"max_body {format_size(old.max_body)} -> {format_size(new.max_body)}"
    if old.origins != new.origins:
        before, after = (" ".join(one.origins).replace("*", "any") or "none" for one in (old, new))
        yield f"origins {before} -> {after}"
    if old.tls != new.tls:
        yield f"tls {'added' if not old.tls else 'changed' if new.tls else 'removed'}"
    if old.certificate != new.certificate:
        yield "it has a new certificate"
    if old.wording != wording_of(old):
        yield "this sparkform configures HAProxy differently"
    if old.capacity != new.capacity:
        yield "the memory for models changed"


def _keys(old: Routing, new: Routing) -> Iterator[str]:
    for name in old.keys | new.keys:
        if old.keys.get(name) != new.keys.get(name):
            how = "added" if name not in old.keys else "changed" if name in new.keys else "revoked"
            yield f"key {name} {how}"


def _hosts(old: Routing, new: Routing) -> Iterator[str]:
    def places(routing: Routing) -> set[str]:
        hosts = {name: peer.aliases for name, peer in routing.peers.items()}
        hosts[routing.host] = list(routing.services)
        return {f"{alias} on {host}" for host, aliases in hosts.items() for alias in aliases}

    yield from (f"add {place}" for place in sorted(places(new) - places(old)))
    yield from (f"drop {place}" for place in sorted(places(old) - places(new)))
    for alias in sorted({*old.aliases} & {*new.aliases}):
        pairs = list(zip(old.all_served(alias), new.all_served(alias), strict=False))
        changed = [k for k in vars(Served()) if any(vars(a)[k] != vars(b)[k] for a, b in pairs)]
        if changed:
            yield f"the {' and '.join(changed)} of {alias}"
    for name in sorted(old.peers.keys() | new.peers.keys()):
        before, after = old.peers.get(name), new.peers.get(name)
        if not before or not after:
            yield f"{'trust' if after else 'no longer trust'} {name}"
        elif (before.address, before.port) != (after.address, after.port):
            yield f"{name} is now at {after.address}:{after.port}"
        elif before.certificate != after.certificate:
            yield f"{name} has a new certificate"
        elif before.aliases == after.aliases and before.services != after.services:
            yield f"the names of {name}'s services"
