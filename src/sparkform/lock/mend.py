"""Join the pins that a git merge left in a lock file, choosing between no two of them."""

import shlex
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from sparkform.lock.entries import Entry, lock_of
from sparkform.lock.file import read_entries
from sparkform.lock.links import overlaps, pins_by_link, without_twins
from sparkform.lock.pins import LinkPin, Lock, ModelPin
from sparkform.lock.uses import Inputs, upgrade_names
from sparkform.spec import BadInput, Fleet, Link, Problem


class _Rivals(NamedTuple):
    """The entries for one thing in the fleet, and what `--upgrade` may call it."""

    entries: list[Entry]
    names: list[str]


def mended(
    fleet: Fleet, engines: Mapping[str, Inputs], upgrade: Collection[str] | None
) -> tuple[Lock, Collection[str] | None]:
    """Give the stored pins, and what is left of `upgrade` for models, sources and images.

    What is pinned in two ways is refused, or left out if `upgrade` names it.
    """
    entries, leftovers = read_entries(fleet.inventory)
    if not leftovers:
        return lock_of(entries), upgrade
    names = upgrade_names(fleet, engines)
    kept, disputes, settled = [], [], set[str]()
    for found, called in (*_keyed(fleet, entries, names), *_links(fleet, entries)):
        # A side that left a pin alone has no say against one that moved it.
        rivals = [entry for entry in found if not entry.is_old] or found
        if all(_agree(rivals[0].pin, entry.pin) for entry in rivals):
            kept.append(_joined(rivals))
        elif upgrade is None or (upgrade and set(upgrade).isdisjoint(called)):
            disputes.append(_Rivals(rivals, called))
        else:
            settled.update(called)
    if disputes:
        raise BadInput(_refusals(disputes, upgrade or ()))
    if upgrade:
        settled -= {name for called in names.values() for name in called}
        upgrade = [name for name in upgrade if name not in settled] or None
    links = _apart(fleet, [entry for entry in kept if entry.section == "links"])
    return lock_of(kept).model_copy(update={"links": links}), upgrade


def _keyed(
    fleet: Fleet, entries: list[Entry], names: dict[tuple[str, str], list[str]]
) -> Iterator[_Rivals]:
    """Gather the entries of each key that the fleet still uses."""
    found: dict[tuple[str, str], list[Entry]] = {}
    for entry in entries:
        found.setdefault((entry.section, entry.key), []).append(entry)
    yield from (_Rivals(found[key], called) for key, called in names.items() if key in found)
    for head, host in fleet.hosts.items():
        for name, service in host.services.items():
            key = f"{head}/{name}"
            for rivals in filter(None, (found.get(("ports", key)), found.get(("sizes", key)))):
                # A clash with another service's is mended when these are given out.
                yield _Rivals([entry for entry in rivals if not entry.is_old][:1] or rivals, [key])
            if rivals := found.get(("groups", key), []):
                # One side may be from before its `workers` changed.
                current = [e for e in rivals if e.pin.ports.keys() - {head} == {*service.workers}]
                yield _Rivals(current or rivals[:1], [key])


def _links(fleet: Fleet, entries: list[Entry]) -> Iterator[_Rivals]:
    entry_of = {id(entry.pin): entry for entry in entries if entry.section == "links"}
    found = pins_by_link(fleet.links, [entry.pin for entry in entry_of.values()])
    for link, pins in zip(fleet.links, found, strict=True):
        # One side may be from before its `subnets` or its hosts changed.
        current = [pin for pin in pins if link.subnets in ((), pin.subnets)] or pins[:1]
        if rivals := [_on_link(entry_of[id(pin)], link) for pin in current]:
            yield _Rivals(rivals, [",".join(link.hosts)])


def _on_link(entry: Entry, link: Link) -> Entry:
    hosts = set(link.hosts)
    addresses = {host: found for host, found in entry.pin.addresses.items() if host in hosts}
    return entry._replace(pin=entry.pin.model_copy(update={"addresses": addresses}))


def _agree(one: object, other: object) -> bool:
    if isinstance(one, ModelPin) and isinstance(other, ModelPin):
        # The rest of a pin follows from these.
        return (one.commit, one.files) == (other.commit, other.files)
    if isinstance(one, LinkPin) and isinstance(other, LinkPin):
        is_same = all(other.addresses.get(h, own) == own for h, own in one.addresses.items())
        return is_same and one.subnets == other.subnets and len({one.mtu, other.mtu} - {None}) < 2
    return one == other


def _joined(entries: list[Entry]) -> Entry:
    """Make one of entries that agree. Each side may have added hosts to a switch."""
    first = entries[0]
    if not isinstance(first.pin, LinkPin):
        return first
    addresses = {host: own for entry in entries for host, own in entry.pin.addresses.items()}
    mtu = next((entry.pin.mtu for entry in entries if entry.pin.mtu), None)
    return first._replace(pin=without_twins(LinkPin(addresses=addresses, mtu=mtu)))


def _apart(fleet: Fleet, links: list[Entry]) -> tuple[LinkPin, ...]:
    """Of two links on one subnet, drop theirs, or the later. Declared or adopted subnets stay."""
    pins = [entry.pin for entry in sorted(links, key=lambda e: (e.is_theirs, e.place.line))]
    found = zip(fleet.links, pins_by_link(fleet.links, pins), strict=True)
    declared = {id(pin) for link, own in found for pin in own if pin.subnets == link.subnets}
    ordered = sorted(pins, key=lambda pin: (id(pin) not in declared, not pin.mtu))
    dropped = {index for index, _, _ in overlaps(ordered)}
    return tuple(pin for index, pin in enumerate(ordered) if index not in dropped)


def _refusals(disputes: list[_Rivals], upgrade: Collection[str]) -> Iterator[Problem]:
    # One command must settle them all, since nothing is written until it does.
    names = shlex.join(dict.fromkeys([*upgrade, *(rivals.names[0] for rivals in disputes)]))
    fix = f"run `sparkform lock --upgrade {names}`, which pins that anew and keeps the rest"
    for (first, *others), called in disputes:
        other = next(entry for entry in others if not _agree(first.pin, entry.pin))
        cause = f"`{called[0]}` is pinned in two ways, as by the two sides of a merge"
        if other.place.line != first.place.line:
            cause += f"; the other is on line {other.place.line}"
        yield Problem(first.place, cause, fix)
