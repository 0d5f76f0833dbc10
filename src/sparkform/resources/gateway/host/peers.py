"""Word the way to other hosts' gateways, and the choice among a model's replicas."""

from collections.abc import Iterable, Iterator, Sequence

from sparkform.agent.paths import GATEWAY
from sparkform.resources.gateway.host import affinity, wire
from sparkform.resources.gateway.host.haproxy import route_of
from sparkform.resources.gateway.host.syntax import ASKED, address_of, health_check, refusal, word
from sparkform.resources.gateway.records import IDENTITY, Peer, Routing

# The header in which a gateway tells the others the states of its models.
STATES = wire.OWN + "states"
# A peer that is silent for some 10 s has died, and its requests are ended.
_CHECK, _CUT = "check inter 1s fall 5 rise 1", "on-marked-down shutdown-sessions"
# After a reload the old process checks nothing, so there the kernel must notice.
_KEEP_ALIVE = "option srvtcpka", "srvtcpka-idle 4s", "srvtcpka-intvl 2s", "srvtcpka-cnt 4"


def sections(routing: Routing) -> Iterator[Iterable[str]]:
    for alias, peers in routing.replicas.items():
        route, hosts = route_of(alias), {name: routing.peers[name] for name in peers}
        hops = {peer_backend(name): _hop(name, peer) for name, peer in hosts.items()}
        own = alias in routing.services
        yield from (_ready(route, hops), _share(route, own, hops, peers))
    yield from (_peer(name, peer) for name, peer in routing.peers.items())
    yield "backend own", f"server inner {address_of('inner')}"


def peer_backend(name: str) -> str:
    return f"peer_{route_of(name)}"


def ready_backends(routing: Routing, alias: str) -> list[str]:
    """Name those that have a server up for each replica that is ready."""
    kinds = {"serve": alias in routing.services, "ready": alias in routing.replicas}
    return [f"{kind}_{route_of(alias)}" for kind, is_there in kinds.items() if is_there]


def trust_in(peer: str) -> str:
    """With no name, in any of them."""
    return f"ssl crt {word(IDENTITY)} verify required ca-file {word(_trusted(peer))}"


def certificates(routing: Routing) -> dict[str, str]:
    files = {_trusted(name): peer.certificate for name, peer in routing.peers.items()}
    return files | ({_trusted(""): "".join(files.values())} if files else {})


def _readiness_check(route: str) -> Iterator[str]:
    yield from health_check("/ready", f"hdr {wire.ROUTE} {route}")
    # So a replica that drains is told from one whose host has died, and keeps its requests.
    yield "http-check disable-on-404"


def _ready(route: str, hops: dict[str, str]) -> Iterator[str]:
    """It takes no request, and only counts the other hosts' replicas that are ready."""
    yield from (f"backend ready_{route}", *_readiness_check(route))
    yield from (f"server {name} {hop} {_CHECK}" for name, hop in hops.items())


def _share(route: str, own: bool, hops: dict[str, str], hosts: Sequence[str]) -> Iterator[str]:
    yield from (f"backend share_{route}", "balance leastconn", "option allbackups", *_KEEP_ALIVE)
    yield from (*_readiness_check(route), *affinity.stick_rules())
    places = " or ".join(hosts).replace("%", "%%")
    yield f"http-error {refusal(502, f'the gateway that served {ASKED} broke off ({places})')}"
    yield f"http-error {refusal(503, f'no host that serves {ASKED} can be reached ({places})')}"
    yield from ("timeout connect 3s", f"retries {2 * len(hops) + 2 + 2 * bool(own or hosts[1:])}")
    if own or hosts[1:]:
        yield f"http-request set-header {wire.HAND_BACK} share"
        yield from (f"retry-on conn-failure {wire.GO_ON} {wire.REFUSED}", "option redispatch 1")
        # HAProxy cannot send a large request twice, so the reader does.
        is_early = f"{{ status {wire.REFUSED} }} {{ var(txn.resent) -m int le {len(hops)} }}"
        yield f"http-after-response set-status {wire.GO_ON} if {is_early}"
    if own:
        yield f"server own {address_of('inner')} check inter 250ms rise 1"
        # If no replica is ready, a backup takes the request to wait for one.
        yield f"server own_wait {address_of('inner')} backup non-stick"
    for name, hop in hops.items():
        yield f"server {name} {hop} track ready_{route}/{name} {_CUT}"
        yield f"server {name}_wait {hop} backup non-stick track {name}/hop {_CUT}"


def _peer(name: str, peer: Peer) -> Iterator[str]:
    backend = peer_backend(name)
    yield from (f"backend {backend}", "timeout server 15s", *health_check("/alive"))
    yield from ("http-check disable-on-404", "http-check expect status 200")
    yield f"http-check set-var(proc.{backend}) res.fhdr({STATES})"
    unreached = f"the gateway of {name.replace('%', '%%')} cannot be reached"
    yield f"http-error {refusal(503, unreached)}"
    yield f"server hop {_hop(name, peer)} {_CHECK}"


def _hop(name: str, peer: Peer) -> str:
    return f"{word(peer.address)}:{peer.port} {trust_in(name)}"


def _trusted(peer: str) -> str:
    return str(GATEWAY / f"{peer_backend(peer) if peer else 'peers'}.pem")
