"""Give each link two subnets and each of its hosts an address in both, moving none that is set."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from ipaddress import IPv4Interface, IPv4Network
from itertools import chain, islice

from sparkform.lock.links import pins_by_link
from sparkform.lock.pins import LinkPin, Lock
from sparkform.spec import BadInput, Fleet, Link
from sparkform.spec.problems import Invalid
from sparkform.spec.rules import overlapping_subnets

# NVIDIA's guide for two Sparks uses 192.168.100.10 and up, and 192.168.101.10 and up.
_FIRST_HOST = 10


def pin_links(fleet: Fleet, lock: Lock) -> Lock:
    """The lock's links come out in the fleet's order."""
    earlier = [pins[0] if pins else None for pins in pins_by_link(fleet.links, lock.links)]
    used = [subnet for link in fleet.links for subnet in link.subnets]
    # A subnet that a removed link had may still be set on a host that is switched off.
    used += [subnet for pin in lock.links for subnet in pin.subnets]
    free = _free_subnets([*used, *_management_addresses(fleet)])
    pins = []
    for index, (link, pin) in enumerate(zip(fleet.links, earlier, strict=True)):
        subnets = link.subnets or (pin.subnets if pin else tuple(islice(free, 2)))
        if not link.subnets and not pin and len(subnets) < 2:
            error = Invalid("no private subnet is left for it", "give it `subnets`")
            raise BadInput([fleet.problem(error, "links", index)])
        filled = fill(link, subnets, pin.addresses if pin else {})
        pins.append(filled.model_copy(update={"mtu": pin and pin.mtu}))
    _refuse_clashes(fleet, pins)
    return lock.model_copy(update={"links": tuple(pins)})


def fill(
    link: Link, subnets: Sequence[IPv4Network], known: dict[str, tuple[IPv4Interface, ...]]
) -> LinkPin:
    """Keep the `known` addresses that lie in `subnets`, and find some for the other hosts."""
    kept = {h: found for h, found in known.items() if [a.network for a in found] == list(subnets)}
    taken = {address.ip for addresses in kept.values() for address in addresses}
    size = min(subnet.num_addresses for subnet in subnets) - 1
    offsets = chain(range(_FIRST_HOST, size), range(1, min(_FIRST_HOST, size)))
    free = (
        tuple(IPv4Interface((subnet[offset], subnet.prefixlen)) for subnet in subnets)
        for offset in offsets
        if taken.isdisjoint(subnet[offset] for subnet in subnets)
    )
    addresses = {host: kept.get(host) or next(free, ()) for host in link.hosts}
    # A host for which none is left gets none, and `pin_links` refuses the link.
    return LinkPin.model_construct(addresses=addresses)


def _management_addresses(fleet: Fleet) -> Iterator[IPv4Network]:
    for host in fleet.hosts.values():
        with suppress(ValueError):
            yield IPv4Network(host.address)


def _free_subnets(used: Iterable[IPv4Network]) -> Iterator[IPv4Network]:
    taken = {subnet.supernet(new_prefix=min(subnet.prefixlen, 24)) for subnet in used}
    prefixes = {subnet.prefixlen for subnet in taken}
    private = chain(
        (IPv4Network(f"192.168.{third}.0/24") for third in range(100, 256)),
        IPv4Network("10.192.0.0/10").subnets(new_prefix=24),
    )
    return (s for s in private if taken.isdisjoint(s.supernet(new_prefix=n) for n in prefixes))


def _refuse_clashes(fleet: Fleet, pins: list[LinkPin]) -> None:
    full = Invalid("no address is left for it", "set larger `subnets`")
    problems = list(overlapping_subnets(fleet, (pin.subnets for pin in pins)))
    problems += [
        fleet.problem(full, "links", index)
        for index, pin in enumerate(pins)
        if not all(pin.addresses.values())
    ]
    if problems:
        raise BadInput(problems)
