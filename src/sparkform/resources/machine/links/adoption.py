"""Take a link's addresses from netplan files that its owner wrote."""

from collections import Counter
from collections.abc import Mapping
from ipaddress import IPv4Network

from sparkform.fleet.addresses import fill
from sparkform.lock.pins import LinkPin, Lock
from sparkform.resources.machine.links.facts import Addresses, Wiring
from sparkform.spec import Fleet


def adopt(fleet: Fleet, lock: Lock, wirings: Mapping[str, Wiring]) -> Lock:
    """What cannot be adopted is left as it is, to be named as a conflict."""
    pins = tuple(_adopted(fleet, index, pin, wirings) for index, pin in enumerate(lock.links))
    return lock.model_copy(update={"links": pins})


def _adopted(fleet: Fleet, index: int, pin: LinkPin, wirings: Mapping[str, Wiring]) -> LinkPin:
    link = fleet.links[index]
    if not all(host in wirings for host in link.hosts):
        return pin
    offers = {host: _working_ports(wirings[host]) for host in link.hosts}
    votes = Counter(subnets for ports in offers.values() for subnets in ports)
    # A host on two links has a port that belongs to the other one, so alone it proves nothing.
    alone = {s for host, ports in offers.items() if len(fleet.links_of(host)) == 1 for s in ports}
    candidates = [s for s, count in votes.most_common() if count > 1 or s in alone]
    if pin.subnets in votes or link.subnets:
        subnets = pin.subnets
    elif candidates and (len(candidates[0]) == 2 or votes[candidates[0]] == len(link.hosts)):
        subnets = candidates[0]
    else:
        return pin.model_copy(update={"mtu": None})
    theirs = {host: ports[subnets] for host, ports in offers.items() if subnets in ports}
    taken = [address for addresses in theirs.values() for address in addresses]
    ours = {h: found for h, found in pin.addresses.items() if not set(found).intersection(taken)}
    found = (interface for host in theirs for interface in wirings[host].interfaces.values())
    mtu = min((one.mtu for one in found if set(one.addresses) & set(taken)), default=None)
    adopted = fill(link, subnets, ours | theirs).model_copy(update={"mtu": mtu})
    return adopted if len(set(taken)) == len(taken) and all(adopted.addresses.values()) else pin


def _working_ports(wiring: Wiring) -> dict[tuple[IPv4Network, ...], Addresses]:
    """Cabled ports that another file set up with at most one address and subnet an interface."""
    found = {}
    for port in wiring.cabled:
        held = wiring.held(port)
        subnets = tuple(address.network for address in held)
        tidy = len(set(subnets)) == len(held) and all(
            len(t.addresses) < 2 for t in wiring.twins(port)
        )
        if wiring.claimant(port) and held and tidy:
            found[subnets] = held
    return found
