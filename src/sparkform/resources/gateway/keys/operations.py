from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan
from sparkform.resources.gateway.keys.desired import declared_keys
from sparkform.resources.gateway.keys.facts import KeyFacts, ReadKeys
from sparkform.resources.gateway.keys.plan import FleetKeys
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.operation import Changes, carry_out, converging
from sparkform.runtime.remote import Remote, here
from sparkform.spec import Gateway


def fleet_keys(node: Node) -> FleetKeys:
    """Each host is read once for the operation."""
    run = here().run

    def survey() -> FleetKeys:
        owner = run.requester.fleet
        origin = f"{owner.id if owner else ''} {node.fleet.inventory.stem}"
        found = read_hosts(node, node.fleet.hosts, _look, strict=False)
        return FleetKeys(node.fleet, found, origin, run.forgotten)

    # First, so that a host that cannot be read fails.
    read_hosts(node, (), _look)
    return run.once("keys", survey)


def with_hashes(node: Node, gateway: Gateway) -> Gateway:
    return fleet_keys(node).gateway_of(node.name, gateway) if gateway.named_keys else gateway


def plan_keys(node: Node) -> Plan:
    """Also note, for the run's last word, who still takes an old key."""
    keys, run = fleet_keys(node), here().run
    taken = run.once("old keys", lambda: list(keys.still_taken()))
    run.old_keys = [str(fault) for _, fault in taken]
    made = keys.plan(node.name)
    made.warnings, made.unset = list(keys.departures(node.name)), keys.unset(node.name)
    if not run.state.is_executing and node.name == min(keys.found):
        made.warnings += [str(fault) for host, fault in taken if not host]
    return made


@converging
def record_keys(node: Node, only_if_revoking: bool = False) -> Changes[None]:
    """Have each host remember the keys of all, so that any of them can tell a later run."""
    run = here().run
    has_keys = not only_if_revoking and any(map(declared_keys, node.fleet.hosts.values()))
    if run.once("has keys", lambda: has_keys or bool(run.old_keys or run.forgotten)):
        yield from carry_out(plan_keys(node))


def _look(node: Node, remote: Remote) -> KeyFacts:
    return remote.read(ReadKeys())
