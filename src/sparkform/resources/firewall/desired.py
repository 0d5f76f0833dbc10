"""The connections that a host's services need."""

from collections.abc import Iterator
from typing import NamedTuple

from sparkform.fleet.node import Member, Node
from sparkform.resources.firewall.facts import Connection, TryConnections

# Stands for the ports that ranks choose as they start, from Linux's range for that.
ANY_PORT = 49151


class Need(NamedTuple):
    """One member of a group must reach another."""

    member: Member
    peer: str
    connection: Connection


def needs_of(node: Node) -> list[Need]:
    return [need for member in node.members if member.service.workers for need in _needs(member)]


def query(node: Node) -> TryConnections:
    return TryConnections([need.connection for need in needs_of(node)])


def open_to_the_lan(node: Node) -> dict[str, int]:
    """Give each one's port, by its name."""
    open_ones = (one for one in node.workloads if one.listen == "lan" and not one.is_worker)
    return {one.name: one.port for one in open_ones if one.port}


def _needs(member: Member) -> Iterator[Need]:
    node = member.node
    for peer in (host for host in member.devices if host != node.name):
        source, address = node.address_facing(peer), node.peer(peer).address_facing(node.name)
        ports = [ANY_PORT] if member.in_container else []
        ports += [] if member.is_worker else [member.on(peer).port]
        if source and address:
            yield from (Need(member, peer, Connection(source, address, port)) for port in ports)
