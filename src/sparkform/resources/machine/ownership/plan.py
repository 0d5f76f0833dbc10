"""Refuse a host that is another fleet's, or another name's, and tell of those left behind."""

from collections.abc import Mapping

from sparkform.agent.deploy_lock import HoldHost, Requester, objection
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.machine.ownership.facts import Ownership
from sparkform.spec import Fleet
from sparkform.spec.problems import Invalid


def roster_of(fleet: Fleet) -> dict[str, dict[str, str]]:
    serving = (
        n for n, host in fleet.hosts.items() if host.workloads or host.gateway or fleet.works_for(n)
    )
    return {fleet.inventory.stem: {name: fleet.hosts[name].address for name in serving}}


def plan(node: Node, hosts: Mapping[str, Ownership], requester: Requester) -> Plan:
    """`hosts` has this host, and the others of the run that could be read."""
    made, found, errors = Plan(), hosts[node.name], []
    owner = found.record.owner
    if twins := [n for n in hosts if n != node.name and hosts[n].machine == found.machine]:
        cause = (
            f"{node.name} and {twins[0]} are one machine, and would remove each other's services"
        )
        errors.append(Invalid(cause, "list each machine once"))
    if owner and (why := objection(owner, requester.fleet, node.name)):
        if requester.takes_over:
            made.steps.append(Step(HoldHost(), [f"take the host over from {owner.label}"]))
        elif requester.fleet:
            errors.append(Invalid(*why))
        else:
            made.warnings.append(f"any change will be refused: {'. '.join(why)}")
    elif found.is_installed and requester.settled(found.record) != found.record:
        # With no line, since it changes nothing that serves.
        made.steps.append(Step(HoldHost()))
    made.problems += [node.fleet.problem(error, "hosts", node.name) for error in errors]
    told = {name for host in hosts if host < node.name for name in departed(node, hosts[host])}
    made.warnings += [
        str(fault) for name, fault in departed(node, found).items() if name not in told
    ]
    return made


def departed(node: Node, found: Ownership) -> dict[str, Invalid]:
    """Find the hosts that served in this inventory, and that it no longer lists."""
    fleet, roster = node.fleet, found.record.rosters.get(node.fleet.inventory.stem)
    addresses = {host.address for host in fleet.hosts.values()}
    # The first release kept no roster.
    known = dict.fromkeys(found.peers, "") if roster is None else roster
    return {
        name: Invalid(
            f"{name} has left the inventory, and its services run on unless it was destroyed",
            f"to stop them, put its entry back and run `sparkform destroy --limit {name}`",
        )
        for name, address in sorted(known.items())
        if name not in fleet.hosts and address not in addresses
    }
