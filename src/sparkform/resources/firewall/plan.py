"""Judge the connections that were tried, and word the rule that would let each through."""

import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from shlex import quote

from sparkform.resources.firewall.desired import Need
from sparkform.resources.firewall.facts import (
    FIREWALLD,
    IPTABLES,
    NFTABLES,
    REFUSED,
    SILENT,
    UFW,
    Firewall,
)
from sparkform.resources.machine.links.facts import Wiring
from sparkform.spec.problems import Invalid


def own_address(hostname: str, wiring: Wiring) -> str | None:
    """Give the host's own address that a name stands for. A forwarded SSH port has none."""
    with suppress(OSError):
        own = {str(address.ip) for address in wiring.reachable_addresses}
        return min(own.intersection(socket.gethostbyname_ex(hostname)[2]), default=None)
    return None


def of_url(
    host: str, name: str, port: int, address: str, outcome: str, read: Callable[[], Firewall]
) -> Invalid | None:
    """Judge a connection from the controller. `read` is called only if that failed."""
    if not (firewall := _barrier(outcome, f"0.0.0.0:{port}", read)):
        return None
    fix = f"let TCP port {port} in, on the way to {host} or in its own firewall"
    return Invalid(
        f"{name} cannot be reached from this machine, though SSH can: "
        f"{_what_happens(outcome, address, port)}",
        _cure(host, firewall, [None], port) or f"{fix}, or use `sparkform tunnel {name}`",
    )


def of_need(need: Need, outcome: str, read: Callable[[], Firewall]) -> Invalid | None:
    member, connection, node = need.member, need.connection, need.member.node
    firewall = _barrier(outcome, f"{connection.address}:{connection.port}", read)
    # A worker whose queue is full is silent too.
    if not firewall or not firewall.kind:
        return None
    link = node.fleet.link_between(node.name, need.peer)
    assert link is not None
    # Ranks use both of a port's interfaces, and any TCP port.
    sources = (
        [str(a.ip) for a in node.addresses(link)] if member.in_container else [connection.source]
    )
    return Invalid(
        f"{member.name} cannot start across the link: {need.peer} has a firewall, and "
        f"{_what_happens(outcome, connection.address, connection.port)}",
        _cure(need.peer, firewall, sources, None if member.in_container else connection.port),
    )


def _barrier(outcome: str, listener: str, read: Callable[[], Firewall]) -> Firewall | None:
    """A host refuses a port on which nothing listens, and only a filter says nothing."""
    if outcome == SILENT or (outcome == REFUSED and listener in read().listeners):
        return read()
    return None


def _what_happens(outcome: str, address: str, port: int) -> str:
    result = "gets no answer" if outcome == SILENT else "is rejected, though it is listened for"
    return f"a connection to {address}:{port} {result}"


def _cure(host: str, firewall: Firewall, sources: Sequence[str | None], port: int | None) -> str:
    """Empty if the host showed no firewall."""
    rules = " && ".join(f"sudo {r}" for source in sources for r in _rules(firewall, source, port))
    saving = ", and save that with its other rules" if firewall.kind in (NFTABLES, IPTABLES) else ""
    return rules and f"on {host}, run `{rules}`{saving}"


def _rules(firewall: Firewall, source: str | None, port: int | None) -> Iterator[str]:
    """Each goes before the rules that are there, any of which may be the one that denies."""

    def words(of_source: str, of_port: str) -> str:
        parts = of_source.format(source) if source else "", of_port.format(port) if port else ""
        return " ".join(filter(None, parts))

    if firewall.kind == UFW:
        yield f"ufw prepend allow {words('from {}', 'to any port {} proto tcp')}"
    elif firewall.kind == FIREWALLD:
        match = words("source address={}", "port port={} protocol=tcp")
        yield f"firewall-cmd --permanent --add-rich-rule='rule family=ipv4 {match} accept'"
        yield "firewall-cmd --reload"
    elif firewall.kind == IPTABLES:
        yield f"iptables -I INPUT {words('-s {}', '-p tcp --dport {}')} -j ACCEPT"
    elif firewall.kind == NFTABLES:
        for chain in (" ".join(map(quote, chain.split())) for chain in firewall.chains):
            yield f"nft insert rule {chain} {words('ip saddr {}', 'tcp dport {}')} accept"
