"""From a host's wiring and its links' addresses to its netplan file."""

from collections.abc import Collection, Iterator, Mapping
from ipaddress import IPv4Interface
from typing import Any

import yaml

from sparkform.agent.unit_text import HEADING
from sparkform.fleet.node import Node
from sparkform.resources.machine.links.facts import PORTS, Wiring
from sparkform.spec.problems import Invalid

# A link outranks every profile of NetworkManager's. A spare port outranks only the one that DGX OS
# made for it, so that its owner can put it to use.
_LINK_PRIORITY, _SPARE_PRIORITY = 999, -1


def known_ports(node: Node, wiring: Wiring) -> dict[int, int | None]:
    """The port of each of the host's links; None where only listening on the cables can tell."""
    links = node.fleet.links_of(node.name)
    ports: dict[int, int | None] = {}
    for index in links:
        holding = (p for p in wiring.cabled if node.addresses(index)[0] in wiring.held(p))
        ports[index] = node.fleet.links[index].ports.get(node.name, next(holding, None))
        if ports[index] is not None and ports[index] not in wiring.cabled:
            raise _no_cable(wiring, f"port {ports[index]} has no link", index)
    undecided = [index for index in links if ports[index] is None]
    free = [port for port in wiring.cabled if port not in ports.values()]
    if len(free) < len(undecided):
        found = (
            f"{len(wiring.cabled)} of its ConnectX-7 ports are cabled, and it needs {len(links)}"
        )
        raise _no_cable(wiring, found, undecided[0])
    if len(free) == len(undecided) == 1:
        ports[undecided[0]] = free[0]
    return ports


def is_adopted(node: Node, wiring: Wiring, index: int, port: int) -> bool:
    """Whether another netplan file gives the port this link's addresses. Raises on a conflict."""
    wanted, held, claimant = node.addresses(index), wiring.held(port), wiring.claimant(port)
    if claimant and held == wanted and not any(map(wiring.is_own, held)):
        return True
    having = f"with {', '.join(map(str, held))}" if held else "with no address"
    if claimant:
        cause = f"{claimant} already claims port {port}, {having}, and netplan would add to that"
        fix = "remove the port from that file, or give each interface a subnet that its peers share"
        raise Invalid(cause, fix, at=(index,))
    if any(address not in wanted and not wiring.is_own(address) for address in held):
        cause = f"port {port} was set up outside netplan, {having}"
        raise Invalid(cause, "remove those addresses, or write them in a netplan file", at=(index,))
    return False


def check_overlaps(node: Node, wiring: Wiring) -> None:
    connectx = {name for port in PORTS for name in port}
    others = [(a.network, name) for name, i in wiring.interfaces.items() for a in i.addresses]
    for index in node.fleet.links_of(node.name):
        for subnet in (address.network for address in node.addresses(index)):
            for other, name in others + wiring.routes:
                # A VPN's catch-all routes lose to any more specific one.
                if name not in connectx and other.prefixlen >= 8 and subnet.overlaps(other):
                    cause = f"{subnet} overlaps {other}, which {node.name} has on {name}"
                    raise Invalid(cause, "give the link other `subnets`", at=(index,))


def settings_of(node: Node, ports: Mapping[int, int]) -> Iterator[tuple[str, IPv4Interface, int]]:
    """Each interface's name, address and MTU."""
    for index, port in ports.items():
        for name, address in zip(PORTS[port], node.addresses(index), strict=False):
            yield name, address, node.mtu(index)


def addresses_of_peer(
    node: Node, own: list[IPv4Interface], peer: str, theirs: list[IPv4Interface]
) -> list[str]:
    """Give those to try: the link's first, and then those on a network that both hosts are on."""
    # Bridges such as Docker's have the same address on every host.
    theirs = [address for address in theirs if address not in own]
    near = [address for address in theirs if any(address.ip in mine.network for mine in own)]
    link = node.peer(peer).address_facing(node.name)
    return list(dict.fromkeys(filter(None, [link, *(str(a.ip) for a in near or theirs)])))


def spare_ports(wiring: Wiring, used: Collection[int | None]) -> list[int]:
    """Find the cabled ports that nothing uses, on a host with links.

    NetworkManager would try DHCP on them for ever, and each try can rename the host's `.local`:
    https://github.com/NVIDIA/dgx-spark-playbooks/issues/56
    """
    if not (wiring.has_network_manager and used) or None in used:
        return []
    # A port stays quiet while its peer is switched off.
    free = sorted({*wiring.cabled, *quiet_ports(wiring)}.difference(used))
    return [p for p in free if not wiring.claimant(p) and all(map(wiring.is_own, wiring.held(p)))]


def quiet_ports(wiring: Wiring) -> list[int]:
    """Give those that sparkform's file names with no address."""
    quiet = {name for name, entry in entries_of(wiring.netplan).items() if "addresses" not in entry}
    return [port for port, twins in enumerate(PORTS) if quiet.issuperset(twins)]


def netplan_text(
    node: Node,
    ports: Mapping[int, int],
    spare: Collection[int] = (),
    has_network_manager: bool = False,
) -> str:
    """Empty when the host needs no file."""

    def entry(priority: int, **settings: object) -> dict[str, object]:
        # With `optional`, the boot does not wait for a peer that is switched off.
        settings |= {"dhcp4": False, "dhcp6": False, "link-local": [], "optional": True}
        if has_network_manager:
            rank = {"connection.autoconnect-priority": str(priority)}
            settings |= {"renderer": "NetworkManager", "networkmanager": {"passthrough": rank}}
        return settings

    ethernets = {name: entry(_SPARE_PRIORITY) for port in spare for name in PORTS[port]}
    for name, address, mtu in settings_of(node, ports):
        ethernets[name] = entry(_LINK_PRIORITY, addresses=[str(address)], mtu=mtu)
    document = {"network": {"version": 2, "ethernets": ethernets}}
    return f"{HEADING}\n{yaml.safe_dump(document)}" if ethernets else ""


def entries_of(text: str) -> dict[str, dict[str, Any]]:
    """Give what a netplan file sets, by interface, however it is worded.

    Whenever a profile is deleted, NetworkManager has netplan write every file anew.
    """
    try:
        ethernets = yaml.safe_load(text)["network"]["ethernets"]
        return {
            name: {k: value for k, value in entry.items() if value is not False and k != "renderer"}
            for name, entry in ethernets.items()
        }
    except (yaml.YAMLError, LookupError, TypeError, AttributeError):
        return {}


def _no_cable(wiring: Wiring, cause: str, index: int) -> Invalid:
    if not any(name in wiring.interfaces for port in PORTS for name in port):
        cause = "it shows no ConnectX-7 device, which powers down while no cable is in"
    return Invalid(cause, "check the QSFP cable at both ends, and that the peer is on", at=(index,))
