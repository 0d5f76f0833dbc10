"""The connections that a host's services need."""

from collections.abc import Iterator
from typing import NamedTuple

from sparkform.fleet.node import Member, Node
from sparkform.resources.firewall.facts import Passage, TryPassages

# Stands for the ports that ranks choose as they start, from Linux's range for that.
ANY_PORT = 49151


class Need(NamedTuple):
    """One member of a group must reach another."""

    member: Member
    peer: str
    passage: Passage


def needs_of(node: Node) -> list[Need]:
    return [need for member in node.members if member.service.workers for need in _needs(member)]


def query(node: Node) -> TryPassages:
    return TryPassages([need.passage for need in needs_of(node)])


def open_to_the_lan(node: Node) -> dict[str, int]:
    """Give each one's port, by its name."""
    ports = {m.name: m.port for m in node.members if not m.is_worker and m.service.listen == "lan"}
    ports |= {n: a.port for n, a in node.spec.enabled_apps.items() if a.port and a.listen == "lan"}
    gateway = node.spec.gateway
    return ({"gateway": gateway.port} if gateway and gateway.listen == "lan" else {}) | ports


def _needs(member: Member) -> Iterator[Need]:
    node = member.node
    for peer in (host for host in member.devices if host != node.name):
        source, address = node.address_facing(peer), node.peer(peer).address_facing(node.name)
        ports = [ANY_PORT] if member.in_container else []
        ports += [] if member.is_worker else [member.on(peer).port]
        if source and address:
            yield from (Need(member, peer, Passage(source, address, port)) for port in ports)
