"""Join what the hosts of a run say of themselves with what they remember of the others."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from sparkform.resources.gateway.keys.facts import KeyFacts
from sparkform.resources.gateway.keys.records import OF_SERVICE, HostKeys
from sparkform.spec import Fleet


def known_hosts(
    fleet: Fleet, found: Mapping[str, KeyFacts], origin: str, forgotten: Collection[str]
) -> tuple[dict[str, HostKeys], list[HostKeys]]:
    """Give what each host of the inventory takes, and the gateways that have left it."""
    known = {
        name: HostKeys(name, host.address, "", origin, set()) for name, host in fleet.hosts.items()
    }
    for name, facts in found.items():
        known[name].identity, known[name].keys = facts.identity, set(facts.keys)
        known[name].origin = next((one.origin for one in facts.record.hosts), origin)
    left: dict[str, HostKeys] = {}
    for teller in found:
        for told in _remembered(fleet, teller, found[teller], origin):
            if same := _same_machine(told, known, found):
                one = known[same]
            elif told.host not in forgotten:
                one = left.setdefault(f"{told.host} {told.address}", replace(told, keys=set()))
            else:
                continue
            # A host's own word counts most.
            if same == teller:
                one.sources = one.sources | told.sources
            else:
                one.sources = told.sources | one.sources
            if same not in found:
                one.identity, one.keys = one.identity or told.identity, one.keys | told.keys
    for one in left.values():
        one.keys, one.sources = {key for key in one.keys if OF_SERVICE not in key[0]}, {}
    return known, [one for _, one in sorted(left.items()) if one.keys]


def _remembered(fleet: Fleet, name: str, facts: KeyFacts, origin: str) -> Iterator[HostKeys]:
    yield from (one for one in facts.record.hosts if one.origin == origin)
    if facts.record.hosts:
        return
    # With no record, as after an upgrade, a peer is presumed to take what this gateway does.
    for peer, (address, identity) in facts.peers.items():
        only_ours = _names(fleet, name) - _names(fleet, peer) if peer in fleet.hosts else set()
        keys = {key for key in facts.keys if key[0] not in only_ours and OF_SERVICE not in key[0]}
        place = fleet.hosts[peer].address if peer in fleet.hosts else address
        yield HostKeys(peer, place, identity, origin, keys)


def _names(fleet: Fleet, host: str) -> set[str]:
    return set(fleet.gateways[host].named_keys) if host in fleet.gateways else set()


def _same_machine(
    told: HostKeys, known: Mapping[str, HostKeys], found: Mapping[str, KeyFacts]
) -> str | None:
    """A host may have been renamed, or have moved. One that has its name alone is another."""
    for name, one in known.items():
        if (told.identity and told.identity == one.identity) or told.address == one.address:
            return name
    return told.host if told.host in known and told.host not in found else None
