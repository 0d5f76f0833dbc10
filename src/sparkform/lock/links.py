"""Match the lock's links with the fleet's, and find those that cannot stand together."""

from collections import Counter
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network

from sparkform.lock.pins import LinkPin
from sparkform.spec import Link


def pins_by_link(links: Sequence[Link], pins: Sequence[LinkPin]) -> list[list[LinkPin]]:
    """Give each link its pins. Two hosts share at most one link, so any two of them identify it."""
    links_of: dict[str, list[int]] = {}
    for index, link in enumerate(links):
        for host in link.hosts:
            links_of.setdefault(host, []).append(index)
    found: list[list[LinkPin]] = [[] for _ in links]
    for pin in pins:
        shared = Counter(index for host in pin.addresses for index in links_of.get(host, ()))
        if matches := [index for index, hosts in shared.items() if hosts >= 2]:
            found[min(matches, key=lambda index: (bool(found[index]), index))].append(pin)
    return found


def overlaps(pins: Sequence[LinkPin]) -> Iterator[tuple[int, int, IPv4Network]]:
    """Give each pin's index that overlaps an earlier pin, with the other's index and the subnet."""
    taken: list[tuple[IPv4Network, int]] = []
    for index, pin in enumerate(pins):
        clashes = ((i, own) for own in pin.subnets for other, i in taken if own.overlaps(other))
        if clash := next(clashes, None):
            yield index, *clash
        else:
            taken += [(subnet, index) for subnet in pin.subnets]


def without_twins(pin: LinkPin) -> LinkPin:
    """Take its addresses from each host that has one of an earlier host's."""
    owners: dict[int, str] = {}
    kept = {
        host: own if all(owners.setdefault(int(address), host) == host for address in own) else ()
        for host, own in pin.addresses.items()
    }
    return pin.model_copy(update={"addresses": kept})
