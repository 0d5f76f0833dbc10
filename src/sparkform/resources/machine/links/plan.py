"""Give a host's ConnectX ports their links' addresses, or adopt those that they have."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from shlex import quote

from sparkform.fleet.node import Node
from sparkform.lock.pins import Lock
from sparkform.resources.machine.links import desired
from sparkform.resources.machine.links.facts import PORTS, Interface, ReadWiring, Rejection, Wiring
from sparkform.resources.machine.links.host.cables import FindPeers
from sparkform.resources.machine.links.host.netplan import JOB, Proof, SetLinks
from sparkform.spec.problems import Invalid

# The port of each link, by the link's place in the fleet. None where it has yet to be heard.
Ports = Mapping[int, int | None]


@dataclass
class LinkPlan:
    ports: Ports = field(default_factory=dict)
    # Empty if the ports need no setting.
    lines: list[str] = field(default_factory=list)
    # The line and the proofs of each link whose addresses are taken from the owner's own file.
    adoptions: dict[str, list[Proof]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warning: str | None = None


def query(node: Node) -> ReadWiring:
    return ReadWiring(has_links=bool(node.fleet.links_of(node.name)))


def plan(node: Node, wiring: Wiring, before: Lock, present: Collection[str]) -> LinkPlan:
    """`before` is the lock before any adoption, and `present` are the hosts in the run."""
    desired.check_overlaps(node, wiring)
    try:
        made = LinkPlan(ports := desired.known_ports(node, wiring))
    except Invalid as error:
        # A peer that is switched off takes the carrier with it.
        if not has_no_peer_in(node, int(error.at[0]), present):
            raise
        cause = f"links left as they are, since a peer is not in this run: {error.cause}"
        return LinkPlan(warning=cause)
    managed, lines = _managed(node, wiring, ports), []
    for index, port in ports.items():
        addresses = ", ".join(map(str, node.addresses(index)))
        if port is None or index in managed:
            lines.append(f"link {node.fleet.links[index]} with {addresses}")
        elif before.links[index] != node.lock.links[index]:
            line = f"adopt {addresses} from {wiring.claimant(port)}, at MTU {node.mtu(index)}"
            made.adoptions[line] = proofs_of(node, index)
    lines += [f"stop DHCP on port {p}, which nothing uses" for p in _newly_spare(wiring, ports)]
    wanted, written = desired.entries_of(_text(node, wiring, ports)), wiring.netplan
    is_right = wanted == desired.entries_of(written) and bool(wanted) == bool(written)
    is_right = is_right and None not in ports.values()
    made.notes = list(drift(node, wiring, managed).values()) if is_right else []
    if made.notes or not is_right:
        undone = "link's addresses" if "addresses" in written else "unused port's settings"
        made.lines = lines or [f"remove its {undone}"]
    return made


def rejected(found: Rejection) -> Invalid:
    move = f", or set it aside with `sudo mv {quote(found.file)} /root`" if found.file else ""
    return Invalid(
        f"no link can be set while netplan rejects one of the host's files: {found.cause}",
        f"mend that file{move}; `sudo netplan generate` tries it",
    )


def discovery(node: Node, wiring: Wiring, ports: Ports) -> FindPeers | None:
    """Give the request that finds the ports that are not known, in their order."""
    asking = [proofs_of(node, index)[0] for index, port in ports.items() if port is None]
    free = [PORTS[port][0] for port in wiring.cabled if port not in ports.values()]
    return FindPeers(free, asking) if asking else None


def setting(node: Node, wiring: Wiring, ports: Ports) -> SetLinks:
    """Give the request that sets the ports, once all are known."""
    managed = _managed(node, wiring, ports)
    activate = list(drift(node, wiring, managed))
    changed = [index for index, port in managed.items() if set(PORTS[port]) & set(activate)]
    proofs = [proof for index in changed for proof in proofs_of(node, index)]
    activate += [name for port in _newly_spare(wiring, ports) for name in PORTS[port]]
    return SetLinks(JOB, "links", proofs, _text(node, wiring, ports), activate)


def has_no_peer_in(node: Node, link: int, present: Collection[str]) -> bool:
    return not any(host in present for host in node.fleet.links[link].hosts if host != node.name)


def drift(node: Node, wiring: Wiring, ports: dict[int, int]) -> dict[str, str]:
    """Say, by interface, how it differs from its settings."""
    faults = {}
    for name, address, mtu in desired.settings_of(node, ports):
        found = wiring.interfaces.get(name, Interface())
        if found.addresses != (address,):
            has = ", ".join(map(str, found.addresses)) or "no address"
            faults[name] = f"{name} has {has}, and should have {address}"
        elif found.mtu != mtu:
            faults[name] = f"{name} has MTU {found.mtu}, and should have {mtu}"
    return faults


def _text(node: Node, wiring: Wiring, ports: Ports) -> str:
    managed, spare = _managed(node, wiring, ports), desired.spare_ports(wiring, ports.values())
    return desired.netplan_text(node, managed, spare, wiring.has_network_manager)


def _newly_spare(wiring: Wiring, ports: Ports) -> list[int]:
    quiet, spare = desired.quiet_ports(wiring), desired.spare_ports(wiring, ports.values())
    return [port for port in spare if port not in quiet]


def _managed(node: Node, wiring: Wiring, ports: Ports) -> dict[int, int]:
    known = ((index, port) for index, port in ports.items() if port is not None)
    return {i: port for i, port in known if not desired.is_adopted(node, wiring, i, port)}


def proofs_of(node: Node, link: int) -> list[Proof]:
    """Give one for each of the port's interfaces."""
    peers = [node.peer(host) for host in node.fleet.links[link].hosts if host != node.name]
    return [
        Proof(str(own.ip), node.mtu(link), [str(peer.addresses(link)[twin].ip) for peer in peers])
        for twin, own in enumerate(node.addresses(link))
    ]
