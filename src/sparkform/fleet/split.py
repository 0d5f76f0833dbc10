"""Give out the ports that a fleet does not name, and each host of a group its layers."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count, permutations

from sparkform.fleet.apportion import apportion
from sparkform.fleet.budget import budget_of
from sparkform.fleet.node import Member, Node
from sparkform.lock.pins import GroupPin, Lock
from sparkform.spec import Fleet, Host

FIRST_PORT = 50052


def pin_groups(fleet: Fleet, lock: Lock) -> Lock:
    """Declared budgets decide, never live memory. A split is kept for as long as it fits."""
    nodes = {name: Node(fleet, lock, name) for name in fleet.hosts}
    heads = [
        head
        for node in nodes.values()
        for head in node.heads
        if head.service.workers or head.needs_second_port
    ]
    room = {host: _room(nodes[host]) for head in heads for host in head.devices}
    groups = {key: pin for key, pin in lock.groups.items() if key in fleet.parked}
    ports = _ports(fleet, lock, heads, groups.values())
    layers: dict[str, Sequence[int]] = {}

    def take(head: Member, counts: Sequence[int]) -> None:
        layers[head.group_key] = counts
        for host, size in zip(head.devices, _sizes(head, counts), strict=True):
            room[host] -= size

    free = [head for head in heads if not head.service.split and head.layer_count]
    for head in free:
        old = lock.groups.get(head.group_key, GroupPin(ports={})).layers
        if old.keys() == set(head.devices) and sum(old.values()) == head.layer_count:
            counts = [old[host] for host in head.devices]
            if all(s <= room[h] for h, s in zip(head.devices, _sizes(head, counts), strict=True)):
                take(head, counts)
    for head in (head for head in free if head.group_key not in layers):
        rooms = [room[host] for host in head.devices]
        take(head, balanced(head.layer_count, rooms, partial(_sizes, head)))
    for head in heads:
        shares = dict(zip(head.devices, layers.get(head.group_key, ()), strict=False))
        groups[head.group_key] = GroupPin(ports=ports[head.group_key], layers=shares)
    return lock.model_copy(update={"groups": dict(sorted(groups.items()))})


def _room(node: Node) -> int:
    """Give what is left for the groups whose layers may move."""
    members = node.members
    fixed = [m for m in members if not m.service.workers or m.service.split or not m.layer_count]
    return budget_of(node, members=fixed).free


def _sizes(head: Member, counts: Sequence[int]) -> list[int]:
    node = head.node
    claims = head.engine.claims(head.service, node.spec, node.lock, node.total_memory(), counts)
    return [claim.total for claim in claims]


def balanced(
    layers: int, rooms: list[int], sizes: Callable[[Sequence[int]], list[int]]
) -> Sequence[int]:
    """Move one layer at a time for as long as that relieves the fullest host."""
    rooms = [max(room, 1) for room in rooms]

    def fullness(counts: Sequence[int]) -> list[float]:
        return sorted(
            (size / room for size, room in zip(sizes(counts), rooms, strict=True)), reverse=True
        )

    counts = apportion(layers, rooms)
    while True:
        moves = [
            tuple(n - (index == giver) + (index == taker) for index, n in enumerate(counts))
            for giver, taker in permutations(range(len(counts)), 2)
            if counts[giver] > 1
        ]
        if (best := min([counts, *moves], key=fullness)) == counts:
            return counts
        counts = best


def _ports(
    fleet: Fleet, lock: Lock, heads: list[Member], parked: Iterable[GroupPin]
) -> dict[str, dict[str, int]]:
    wanted = [(head.group_key, worker) for head in heads for worker in head.service.workers]
    wanted += [(head.group_key, head.head) for head in heads if head.needs_second_port]
    workers = {host for _, host in wanted}
    taken = {host: _named_ports(Node(fleet, lock, host).spec) for host in workers}
    ports: dict[str, dict[str, int]] = {head.group_key: {} for head in heads}

    # Otherwise a parked service, once it is back, would push a running one off its port.
    reserved = {pair for group in parked for pair in group.ports.items()}

    unused = {worker: count(FIRST_PORT) for worker in workers}

    def pinned(key: str, worker: str) -> int | None:
        return lock.groups[key].ports.get(worker) if key in lock.groups else None

    above = {(head.group_key, head.head): head.engine.ports_above for head in heads}

    def span(key: str, worker: str, port: int) -> range:
        return range(port, port + 1 + above.get((key, worker), 0))

    for key, worker in sorted(wanted, key=lambda pair: pinned(*pair) is None):
        port = pinned(key, worker)
        if port is None or not taken[worker].isdisjoint(span(key, worker, port)):
            free = (p for p in unused[worker] if taken[worker].isdisjoint(span(key, worker, p)))
            port = next(port for port in free if (worker, port) not in reserved)
        taken[worker].update(span(key, worker, port))
        ports[key][worker] = port
    return ports


def _named_ports(host: Host) -> set[int]:
    return {*host.fixed_ports, *(service.port for service in host.services.values())}
