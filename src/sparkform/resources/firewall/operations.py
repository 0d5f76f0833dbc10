from collections.abc import Iterator
from functools import partial

from sparkform.fleet.node import Member, Node
from sparkform.fleet.plan import Plan
from sparkform.resources.firewall.desired import needs_of, open_to_the_lan, query
from sparkform.resources.firewall.facts import Firewall, ReadFirewall, knock
from sparkform.resources.firewall.plan import of_need, of_url, own_address
from sparkform.resources.machine.links.plan import query as wiring_query
from sparkform.resources.units.operations import Switching
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.operation import Changes, Result, carry_out, operation
from sparkform.runtime.remote import Remote, here
from sparkform.spec.problems import Invalid

Faults = Iterator[tuple[Member, Invalid]]


@operation
def try_groups(node: Node) -> Changes[None]:
    """Refuse a member that cannot reach the rest of its group, before anything is fetched."""
    problems = [node.fleet.problem(fault, *member.at) for member, fault in group_faults(node)]
    return carry_out(Plan(problems=problems))


@operation
def try_new_workers(node: Node, switches: Result[Switching]) -> Changes[None]:
    """Fail a group whose head is rejected. That shows only now that its workers listen."""
    own = switches.own
    for member, fault in group_faults(node) if own.waiting else ():
        version = own.plan.wanted[member.unit]
        if version.group_name in own.waiting:
            own.failed.add(version.group_name)
            own.problems.append(str(fault))
    yield from ()


@operation
def try_urls(node: Node) -> Changes[None]:
    """Only warn, since the firewall may be meant to admit other machines than this one."""
    for name, fault in url_faults(node):
        here().warn(str(fault))
        here().run.unreached.add((node.name, name))
    yield from ()


def group_faults(node: Node) -> Faults:
    needs, faults = needs_of(node), {}
    for need, outcome in zip(needs, here().read(query(node)) if needs else (), strict=True):
        if fault := of_need(need, outcome, partial(_peers_firewall, node, need.peer)):
            faults[need.member, fault.fix] = need.member, fault
    return iter(faults.values())


def url_faults(node: Node) -> Iterator[tuple[str, Invalid]]:
    """Nothing is tried on a host that SSH does not reach directly, at its own address."""
    remote, servers = here(), open_to_the_lan(node)
    if not servers or node.name not in remote.run.direct:
        return
    if address := own_address(remote.run.hostname(node), remote.read(wiring_query(node))):
        read = partial(_firewall, node, remote)
        for name, port in servers.items():
            if fault := of_url(node.name, name, port, address, knock(address, port), read):
                yield name, fault


def _firewall(node: Node, remote: Remote) -> Firewall:
    return remote.read(ReadFirewall())


def _peers_firewall(node: Node, peer: str) -> Firewall:
    """A peer that is not in the run shows none."""
    return read_hosts(node, [peer], _firewall, strict=False).get(peer, Firewall(None, [], set()))
