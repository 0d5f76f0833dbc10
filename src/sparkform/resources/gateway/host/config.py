"""Word HAProxy's configuration, with nothing newer than its version 2.6.

A request passes these, where R stands for its alias:

    public   checks its key, and reads `model`
    share_R  picks one of the gateways that have R, if any other has: a conversation's last, if fit
    inner    is where other gateways come in, and this one too after `share_R` or `wait`
    serve_R  is R's engine on this host. It is closed until the agent opens it
    wait     holds it in the agent's queue while that is closed, and then tries `inner`
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256

from sparkform.agent.paths import APP_BRIDGE, GATEWAY
from sparkform.resources.gateway.host import affinity
from sparkform.resources.gateway.host.haproxy import CONTROL, ENGINE_KEYS, engine_of, route_of
from sparkform.resources.gateway.records import IDENTITY, Peer, Routing

USER = "haproxy"
QUEUE, _INNER = GATEWAY / "door", GATEWAY / "inner"
BODY_LIMIT = 8 * 2**20
# At one time, from clients and from other gateways. Further ones wait to be accepted.
MOST_REQUESTS, _MOST_HOPS = 64, 96
# A body is read whole, since `model` may stand last. Most of the gateway's claim is these buffers.
_BUFFER_BYTES = BODY_LIMIT + 2**17
# A request that waits keeps a copy for each backend that may retry it. With no buffer left over,
# none could move on.
_BUFFERS = 2 * MOST_REQUESTS + _MOST_HOPS + 16
ROUTE_HEADER, RETRY_SECONDS = "x-sparkform-route", 10
# A request that has this header is handed back, and not held, if it cannot be served at once.
_HAND_BACK = "x-sparkform-hand-back"
# Engines send neither status. The queue and `inner` say with them: go on; ask another replica.
GO_ON, REFUSED = 425, 408
PATHS = (
    *("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings"),
    *("/v1/rerank", "/v1/reranking", "/v2/rerank", "/rerank"),
    *("/v1/messages", "/v1/messages/count_tokens"),
)
_PUBLIC = "frontend public"
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}


def config_text(routing: Routing) -> str:
    sections = [_global(routing), _defaults(), _public(routing), _inner(routing)]
    sections += [_serve(route_of(alias)) for alias in routing.services]
    sections += [_share(routing, alias, peers) for alias, peers in _replicas(routing).items()]
    sections += [_peer(name, peer) for name, peer in routing.peers.items()]
    return "\n".join("\n  ".join(section) + "\n" for section in (*sections, *_waiting()))


def wording_of(routing: Routing) -> str:
    return sha256(config_text(replace(routing, wording="")).encode()).hexdigest()[:16]


def with_addresses(text: str, routing: Routing, addresses: Mapping[str, Sequence[str]]) -> str:
    """Have a configuration listen on these interfaces too: the owner's, and the apps'."""
    lines = [_PUBLIC]
    for name, own in addresses.items():
        # The owner's certificate is not for the name that apps know it by.
        options = f"interface {word(name)}{'' if name == APP_BRIDGE else _tls(routing)}"
        lines += [f"  bind {address}:{routing.port} {options}" for address in own]
    return text.replace(f"\n{_PUBLIC}\n", "\n".join(["", *lines, ""]))


def files_beside(routing: Routing) -> dict[str, str]:
    """Give those that the configuration names and that hold no secret, by their paths."""
    files = {_trusted(name): peer.certificate for name, peer in routing.peers.items()}
    files |= {_trusted(""): "".join(files.values())} if files else {}
    routes = ["# Set while it runs.\n", *(f"{route_of(alias)} -\n" for alias in routing.services)]
    return files | {str(ENGINE_KEYS): "".join(routes)}


def error_json(status: int, message: str) -> str:
    """In a form that the clients of OpenAI and of Anthropic both show."""
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return json.dumps(
        {"type": "error", "error": {"type": kind, "message": message, "code": status}}
    )


def word(text: object) -> str:
    """Keep any text one word, in which HAProxy reads nothing."""
    raw = str(text).encode()
    return re.sub(rb"[^\w./:-]", lambda found: b"\\x%02x" % ord(found[0]), raw).decode()


def peer_backend(name: str) -> str:
    return f"peer_{route_of(name)}"


def _global(routing: Routing) -> Iterator[str]:
    yield from ("global", f"description {routing.digest}", f"user {USER}", f"group {USER}")
    yield from ("nbthread 1", "log stdout format raw daemon info")
    yield f"maxconn {4 * MOST_REQUESTS + 2 * _MOST_HOPS}"
    yield from (f"tune.bufsize {_BUFFER_BYTES}", f"tune.buffers.limit {_BUFFERS}")
    yield f"stats socket {word(CONTROL)} mode 600 level admin"


def _defaults() -> Iterator[str]:
    yield from ("defaults", "mode http", "retries 1")
    # Otherwise the kernel holds a stream's events back.
    yield "option http-no-delay"
    # With no idle connections a reload has none to cut, and a revoked key none to go on with.
    yield from ("option httpclose", "http-reuse never")
    # A client that leaves ends its request's wait, or its generation.
    yield "option abortonclose"
    yield from ("timeout http-request 10s", "timeout client 60s", "timeout connect 2s")
    yield from ("timeout server 2h", "timeout check 3s")
    yield f"http-error {_error(400, 'that is no HTTP request')}"
    yield f"http-error {_error(408, 'the request was sent too slowly')}"
    yield f"http-error {_error(502, 'the model broke off before it answered')}"
    yield f"http-error {_unavailable()}"
    yield f"http-error {_error(504, 'the model gave no answer within two hours')}"


def _tls(routing: Routing) -> str:
    return f" ssl crt {word(routing.tls)} alpn http/1.1" if routing.tls else ""


def _public(routing: Routing) -> Iterator[str]:
    yield from (_PUBLIC, f"maxconn {MOST_REQUESTS}", "backlog 4096")
    address = "0.0.0.0" if routing.listen == "lan" else "127.0.0.1"
    yield f"bind {address}:{routing.port}{_tls(routing)}"
    yield from ("log global", "option dontlognull")
    yield 'log-format "%ci %[var(txn.who)] %HM %{+Q,+E}HP %[var(txn.alias)] %ST %Ta ms"'
    yield "stick-table type string len 80 size 100k store http_req_cnt"
    yield "http-request set-log-level silent if { path /health } || { path_beg /metrics }"
    yield f"http-request return {_json(200, json.dumps({'status': 'ok'}))} if {{ path /health }}"
    yield from _keys(routing)
    for header in ("authorization", "x-api-key", ROUTE_HEADER, _HAND_BACK):
        yield f"http-request del-header {header}"
    yield f"http-request return {_json(200, _models(routing))} if {{ path /v1/models }}"
    yield from _gathered_metrics(routing)
    yield from _route(routing)
    yield from affinity.naming(_has("share", "ge 0"))
    is_own = "{ res.hdr(x-sparkform-door) -m found }"
    yield f"http-response set-status 503 if {{ status {REFUSED} }} {is_own}"
    yield f"http-response return {_unavailable()} if {{ status {GO_ON} }}"
    yield from (f"use_backend {name} if {name}" for name in map(peer_backend, routing.peers))
    yield "use_backend own if scrape"
    yield f"use_backend share_%[var(txn.route)] if {_has('share', 'ge 0')}"
    yield f"use_backend serve_%[var(txn.route)] if {_has('serve')}"
    yield "default_backend wait"


def _keys(routing: Routing) -> Iterator[str]:
    if not routing.keys:
        return
    yield "http-request set-var(req.bearer) http_auth_bearer,sha2(256),hex"
    yield "http-request set-var(req.header) req.fhdr(x-api-key),sha2(256),hex"
    for name, path in routing.keys.items():
        holds = (f"{{ var(req.{given}) -m str -f {word(path)} }}" for given in ("bearer", "header"))
        yield f"http-request set-var(txn.who) str({name}) if {' || '.join(holds)}"
    refusal = _error(401, "send a valid key, as `Authorization: Bearer KEY` or `x-api-key: KEY`")
    is_stranger = "!{ var(txn.who) -m found }"
    yield f"http-request return {refusal} hdr www-authenticate Bearer if {is_stranger}"


def _route(routing: Routing) -> Iterator[str]:
    known = f"the models are: {', '.join(routing.aliases) or 'none yet'}"
    yield f"acl inference path {' '.join(PATHS)}"
    served = f"the gateway serves GET /v1/models and /metrics, and POST {', '.join(PATHS)}"
    yield f"http-request return {_error(404, served)} if !scrape !inference || !scrape !METH_POST"
    large = _error(413, f"a request may have up to {BODY_LIMIT} bytes")
    yield f"http-request return {large} if {{ req.hdr_val(content-length) gt {BODY_LIMIT} }}"
    yield "http-request wait-for-body time 60s if inference"
    yield f"http-request return {large} if {{ req.body_size gt {BODY_LIMIT} }}"
    yield "http-request set-var(req.model) req.body,json_query('$.model'),bytes(0,512) if inference"
    unnamed = _error(400, f"the body must be JSON that names a `model`; {known}")
    yield f"http-request return {unnamed} if inference !{{ var(req.model) -m found }}"
    yield "http-request set-var(txn.route) var(req.model),sha2(256),bytes(0,8),hex"
    unknown, is_known = _error(404, f"no such model; {known}"), ("share", "serve")
    lacks = " ".join(f"!{_has(kind, 'ge 0')}" for kind in is_known)
    yield f"http-request return {unknown} if inference {lacks}"
    yield "http-request set-var(txn.alias) var(req.model)"
    yield "http-request track-sc0 var(txn.route)"
    yield "http-request track-sc1 str(key-),concat(,txn.who) if inference"
    yield f"http-request set-header {ROUTE_HEADER} %[var(txn.route)] if inference"


def _gathered_metrics(routing: Routing) -> Iterator[str]:
    """/metrics is this gateway's, /metrics/HOST any one's, /metrics/HOST/SERVICE an engine's."""
    yield "acl scrape path -m str /metrics"
    yield "acl scrape path -m beg /metrics/"
    for name in routing.peers:
        own = word(f"/metrics/{name}")
        yield f"acl {peer_backend(name)} path -m str {own}"
        yield f"acl {peer_backend(name)} path -m beg {own}/"


def _inner(routing: Routing) -> Iterator[str]:
    yield from ("frontend inner", f"bind unix@{word(_INNER)} mode 600 user {USER}")
    if routing.peers:
        trust = f"crt {word(IDENTITY)} verify required ca-file {word(_trusted(''))}"
        options = f"ssl-min-ver TLSv1.3 alpn http/1.1 maxconn {_MOST_HOPS} backlog 4096"
        yield f"bind 0.0.0.0:{routing.port + 1} ssl {trust} {options}"
    yield f"maxconn {3 * MOST_REQUESTS + 2 * _MOST_HOPS}"
    yield f"http-request set-var(txn.route) req.hdr({ROUTE_HEADER})"
    yield "http-request return status 200 if { path /alive }"
    yield f"http-request return status 200 if {{ path /ready }} {_has('serve')}"
    yield "http-request return status 503 if { path /ready }"
    own = f"/metrics/{routing.host}"
    counts = f"status 200 content-type text/plain lf-string {word(''.join(_metrics(routing)))}"
    yield f"http-request return {counts} if {{ path /metrics {word(own)} }}"
    for alias, name in routing.services.items():
        scrape = f"if {{ path {word(f'{own}/{name}')} }}"
        yield f"http-request set-var(txn.route) str({route_of(alias)}) {scrape}"
    yield "acl scrape path -m beg /metrics"
    paths = "try /metrics, /metrics/HOST or /metrics/HOST/SERVICE"
    yield f"http-request return {_error(404, paths)} if scrape !{_has('serve', 'ge 0')}"
    yield f"http-request return {_error(503, 'it is not loaded')} if scrape !{_has('serve')}"
    # One from `share_R` is held here after all, if no other replica is ready either.
    shared, waited = (f"{{ req.hdr({_HAND_BACK}) -m str {name} }}" for name in ("share", "wait"))
    closed = f"!{_has('serve')}"
    yield f"http-request return status {GO_ON} if {closed} {waited}"
    yield f"http-request return status {GO_ON} if {closed} {shared} {_has('ready')}"
    yield "use_backend scrape_%[var(txn.route)] if scrape"
    yield f"use_backend serve_%[var(txn.route)] if {_has('serve')}"
    yield "default_backend wait"


def _serve(route: str) -> Iterator[str]:
    key = f"str({route}),map_str({word(ENGINE_KEYS)}),b64dec"
    credentials = f"http-request set-header authorization %[{key}] if {{ {key} -m beg Bearer }}"
    yield from (f"backend serve_{route}", credentials, "retries 0")
    yield f"http-request set-var(txn.may_go_on) bool(1) if {{ req.hdr({_HAND_BACK}) -m found }}"
    yield "http-request del-header x-sparkform- -m beg"
    # Not for an engine that broke off: that request could end the next replica too.
    is_unstarted = "{ status 503 } { var(txn.may_go_on) -m found }"
    yield f"http-after-response set-status {GO_ON} if {is_unstarted}"
    yield from _checking("/health ver HTTP/1.1 hdr host localhost")
    # Some servers have no such route, or want their key for it.
    yield "http-check expect status 200,401,404"
    checks = "check inter 2s downinter 200ms fall 1 rise 1"
    refusals = "observe layer4 error-limit 1 on-error mark-down"
    yield f"server engine 127.0.0.1:1 disabled {checks} {refusals}"
    # Apart, so that a scrape is no use of the model.
    yield from (f"\nbackend scrape_{route}", credentials, "http-request set-path /metrics")
    yield from ("timeout server 10s", "server metrics 127.0.0.1:1")


def _share(routing: Routing, alias: str, peers: Sequence[str]) -> Iterator[str]:
    route, inner = route_of(alias), f"unix@{word(_INNER)}"
    hops = {peer_backend(name): _hop(name, routing.peers[name]) for name in peers}
    own = {"own": inner} if alias in routing.services else {}
    # It takes no request, and only counts the replicas that are ready.
    yield f"backend ready_{route}"
    yield from _checking(f"/ready ver HTTP/1.1 hdr host sparkform hdr {ROUTE_HEADER} {route}")
    yield from (f"server own {inner} track {engine_of(route)}" for _ in own)
    yield from (f"server {name} {hop} check inter 1s fall 1 rise 1" for name, hop in hops.items())
    yield from (f"\nbackend share_{route}", "balance leastconn", "option allbackups")
    yield from affinity.sticking()
    if own or peers[1:]:
        yield f"http-request set-header {_HAND_BACK} share"
        yield from (f"retry-on conn-failure {GO_ON} {REFUSED}", "option redispatch 1")
        yield f"retries {2 * len(peers) + 4}"
    for name, address in (own | hops).items():
        yield f"server {name} {address} track ready_{route}/{name}"
        # If no replica is ready, a backup takes the request to wait in one's queue.
        tracking = "" if name in own else f" track {name}/hop"
        yield f"server {name}_door {address} backup non-stick{tracking}"


def _peer(name: str, peer: Peer) -> Iterator[str]:
    yield from (f"backend {peer_backend(name)}", "timeout server 15s")
    yield from _checking("/alive ver HTTP/1.1 hdr host sparkform")
    yield f"server hop {_hop(name, peer)} check inter 1s fall 2 rise 1"


def _waiting() -> Iterator[Iterable[str]]:
    inner = f"server inner unix@{word(_INNER)}"
    yield "backend own", inner
    # Each try goes to the other server than the one before.
    retries = f"retry-on conn-failure empty-response {GO_ON}", "option redispatch 1", "retries 21"
    marking = f"http-request set-header {_HAND_BACK} wait"
    yield (
        "backend wait",
        marking,
        "balance first",
        *retries,
        f"server door unix@{word(QUEUE)}",
        inner,
    )


def _replicas(routing: Routing) -> dict[str, list[str]]:
    """Give the peers that have each alias."""
    found: dict[str, list[str]] = {}
    for name, peer in routing.peers.items():
        for alias in peer.aliases:
            found.setdefault(alias, []).append(name)
    return found


def _models(routing: Routing) -> str:
    same = {"object": "model", "type": "model", "owned_by": "sparkform", "created": 0}
    same["created_at"] = "1970-01-01T00:00:00Z"
    listed = [{"id": alias, "display_name": alias} | same for alias in routing.aliases]
    return json.dumps({"object": "list", "data": listed, "has_more": False})


def _metrics(routing: Routing) -> Iterator[str]:
    """As a log format, in which %[...] is a live figure."""

    def family(name: str, kind: str, label: str, figures: dict[str, str]) -> Iterator[str]:
        yield f"# TYPE sparkform_{name} {kind}\n"
        for text, figure in figures.items():
            yield f"sparkform_{name}{{{label}={json.dumps(text).replace('%', '%%')}}} %[{figure}]\n"

    routes, shared = {alias: route_of(alias) for alias in routing.aliases}, _replicas(routing)
    counted = "str({}),table_http_req_cnt(public)".format
    by_alias = {alias: counted(route) for alias, route in routes.items()}
    yield from family("requests_total", "counter", "alias", by_alias)
    by_key = {name: counted(f"key-{name}") for name in routing.keys}
    yield from family("key_requests_total", "counter", "key", by_key)
    ready = {a: f"nbsrv({'ready' if a in shared else 'serve'}_{r})" for a, r in routes.items()}
    yield from family("replicas_ready", "gauge", "alias", ready)
    reached = {name: f"nbsrv({peer_backend(name)})" for name in routing.peers}
    yield from family("peer_up", "gauge", "host", reached)


def _checking(request: str) -> Iterator[str]:
    yield from ("option httpchk", f"http-check send meth GET uri {request}")


def _hop(name: str, peer: Peer) -> str:
    trust = f"crt {word(IDENTITY)} verify required ca-file {word(_trusted(name))}"
    return f"{word(peer.address)}:{peer.port} ssl {trust}"


def _trusted(peer: str) -> str:
    return str(GATEWAY / f"{peer_backend(peer) if peer else 'peers'}.pem")


def _has(kind: str, servers: str = "gt 0") -> str:
    """Whether the request's backend of that kind has so many servers ready."""
    return f"{{ str({kind}_),concat(,txn.route),nbsrv {servers} }}"


def _json(status: int, text: str) -> str:
    return f"status {status} content-type application/json string {word(text)}"


def _error(status: int, message: str) -> str:
    return _json(status, error_json(status, message))


def _unavailable() -> str:
    cause = "no replica of the model can be reached just now"
    return f"{_error(503, cause)} hdr retry-after {RETRY_SECONDS}"
