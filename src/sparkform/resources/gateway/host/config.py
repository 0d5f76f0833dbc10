"""Word HAProxy's configuration, with nothing newer than its version 2.6.

A request passes these, where R stands for its model:

    public      checks its origin and its key, and reads `model`
    reader      finds it in a body that is too large for HAProxy, or that HAProxy cannot read
    read        takes the request from there; or from `onward`, if another host has R
    share_R     picks one of the gateways that have R, if any other has
    inner, hop  are where this gateway, or another, comes in after that
    lanes_R     starts the queue for R's engine on this host
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256

from sparkform.agent.paths import APP_BRIDGE
from sparkform.agent.protocol import encode
from sparkform.resources.gateway.host import affinity, lanes, listing, peers, wire
from sparkform.resources.gateway.host.haproxy import CONTROL, ENGINE_KEYS, OWN_STATES, route_of
from sparkform.resources.gateway.host.peers import peer_backend
from sparkform.resources.gateway.host.syntax import (
    ASKED,
    USER,
    address_of,
    answer,
    has,
    headers_from_variables,
    refusal,
    refuse,
    stage,
    variables_from_headers,
    word,
)
from sparkform.resources.gateway.records import ReaderSettings, Routing

# Each request that waits holds a few buffers, so they are small.
_BUFFER_BYTES, _REWRITE_BYTES = 2**15, 2**12
PATHS = (
    *("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"),
    *("/v1/embeddings", "/v1/rerank", "/v1/reranking", "/v2/rerank", "/rerank"),
    *("/chat/completions", "/completions", "/completion", "/embeddings", "/infill"),
    *("/v1/audio/speech", "/v1/audio/transcriptions", "/v1/audio/translations"),
    *("/v1/images/generations", "/v1/images/edits", "/v1/images/variations"),
    *lanes.COUNTING_PATHS,
)
_PUBLIC = "frontend public"
# The counters of /metrics are read from these lines.
_LOG_FORMAT = (
    '%ci %[var(txn.who)] %HM %{+Q,+E}[var(txn.path)] "%[var(txn.alias),json(utf8s)]" %ST %Ta ms %ts'
)


def config_text(routing: Routing) -> str:
    sections = [_global(routing), _defaults(), _public(routing), _reader(), _onward(), _metrics()]
    sections += [_read(routing), listing.section(routing), _inner(routing, stage("inner"))]
    sections += [_inner(routing, _hop(routing))] if routing.peers else []
    every = *sections, *peers.sections(routing), *lanes.sections(routing)
    return "\n".join("\n  ".join(section) + "\n" for section in every)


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
    """Give those that it needs and that hold no secret, by their paths."""
    routes = ["# Set while it runs.\n", *(f"{route_of(alias)} -\n" for alias in routing.services)]
    settings = ReaderSettings(routing.names, set(routing.replicas), routing.max_body)
    return peers.certificates(routing) | {
        str(ENGINE_KEYS): "".join(routes),
        str(OWN_STATES): "states -\n",
        str(wire.READER_SETTINGS): json.dumps(encode(settings)),
    }


def _global(routing: Routing) -> Iterator[str]:
    yield from ("global", f"description {routing.digest}", f"user {USER}", f"group {USER}")
    yield from ("nbthread 1", "log stdout len 4096 format raw daemon info", "fd-hard-limit 65536")
    # The list of models must fit in one.
    size = max(_BUFFER_BYTES, len(listing.text_of(routing)) + 2 * _REWRITE_BYTES)
    yield from (f"tune.bufsize {size}", f"tune.maxrewrite {_REWRITE_BYTES}")
    # What the kernel holds of a waiting request counts as the gateway's memory too.
    yield f"tune.sndbuf.server {2 * _BUFFER_BYTES}"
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
    causes = {
        400: "that is no HTTP request, or its headers are too long",
        408: "the request was sent too slowly",
        502: f"{ASKED} broke off before it answered",
        503: "a part of the gateway does not answer; `sparkform logs gateway` says why",
        504: f"{ASKED} gave no answer within two hours",
    }
    yield from (f"http-error {refusal(status, cause)}" for status, cause in causes.items())


def _tls(routing: Routing) -> str:
    return f" ssl crt {word(routing.tls)} alpn http/1.1" if routing.tls else ""


def _public(routing: Routing) -> Iterator[str]:
    yield from (_PUBLIC, f"maxconn {lanes.MOST_CONNECTIONS}", "backlog 4096")
    address = "0.0.0.0" if routing.listen == "lan" else "127.0.0.1"
    yield f"bind {address}:{routing.port}{_tls(routing)}"
    yield from ("log global", "option dontlognull", f"log-format {word(_LOG_FORMAT)}")
    yield "http-request set-var(txn.path) path,bytes(0,256)"
    yield "http-request set-log-level silent if { path /health } || { path_beg /metrics }"
    yield from _origins(routing)
    yield f"http-request return {answer(200, json.dumps({'status': 'ok'}))} if {{ path /health }}"
    yield from _keys(routing)
    for header in ("authorization", "x-api-key", f"{wire.OWN} -m beg"):
        yield f"http-request del-header {header}"
    yield f"http-request set-header {wire.LANE} 0"
    for number, name in enumerate(routing.keys):
        is_its = f"{{ var(txn.who) -m str -- {name} }}"
        yield f"http-request set-header {wire.LANE} {number % lanes.LANES} if {is_its}"
    yield from ("http-request set-var(txn.who,ifnotset) str(-)", *listing.PATHS)
    # /metrics is this gateway's, /metrics/HOST any one's, /metrics/HOST/SERVICE an engine's.
    yield from ("acl scrape path /metrics", "acl scrape path_beg /metrics/")
    yield from _model_rules(routing)
    yield from (*lanes.queue_limits(routing, "known !shared"), *affinity.by_header())
    yield from affinity.by_body()
    yield from _response_rules()
    yield "use_backend listing if listing"
    for name in routing.peers:
        own = word(f"/metrics/{name}")
        yield f"use_backend {peer_backend(name)} if {{ path {own} }} || {{ path_beg {own}/ }}"
    yield from ("use_backend own if scrape", "use_backend reader if !known")
    yield from ("use_backend onward if shared", "use_backend lanes_%[var(txn.route)]")


def _origins(routing: Routing) -> Iterator[str]:
    """Let web pages call it. A browser asks first, and with no key."""
    yield "acl page req.fhdr(origin) -m found"
    if routing.origins:
        listed = f"{{ req.fhdr(origin) -i -m str -- {' '.join(map(word, routing.origins))} }}"
        allowed = "page" if "*" in routing.origins else listed
        yield f"http-request set-var(txn.origin) req.fhdr(origin) if {allowed}"
    is_allowed = "{ var(txn.origin) -m found }"
    # Otherwise any page could load a model, though it could not read the answer.
    stranger = "`%[req.fhdr(origin),bytes(0,256),json(utf8s)]` is not among the gateway's `origins`"
    yield refuse(403, stranger, f"page !{is_allowed}")
    granted = {
        "allow-methods": "GET,POST",
        "allow-headers": "%[req.fhdr(access-control-request-headers)]",
        "allow-private-network": "true",
        "max-age": "7200",
    }
    headers = " ".join(f"hdr access-control-{name} {value}" for name, value in granted.items())
    yield f"http-request return status 204 {headers} if METH_OPTIONS"
    yield "http-response del-header access-control- -m beg"
    for header in ("allow-origin %[var(txn.origin)]", "expose-headers *"):
        yield f"http-after-response set-header access-control-{header} if {is_allowed}"
    yield "http-after-response add-header vary origin"


def _keys(routing: Routing) -> Iterator[str]:
    if not routing.keys:
        return
    yield "http-request set-var(req.bearer) http_auth_bearer,sha2(256),hex"
    yield "http-request set-var(req.header) req.fhdr(x-api-key),sha2(256),hex"
    for name, path in routing.keys.items():
        holds = (f"{{ var(req.{given}) -m str -f {word(path)} }}" for given in ("bearer", "header"))
        yield f"http-request set-var(txn.who) str({name}) if {' || '.join(holds)}"
    asking = refusal(401, "send a valid key, as `Authorization: Bearer KEY` or `x-api-key: KEY`")
    is_stranger = "!{ var(txn.who) -m found }"
    yield f"http-request return {asking} hdr www-authenticate Bearer if {is_stranger}"


def _model_rules(routing: Routing) -> Iterator[str]:
    """The request is `known` if HAProxy has its whole body, and that has a model's first name."""
    yield f"acl inference path {' '.join(PATHS)}"
    asked = "%[method] %[var(txn.path),json(utf8s)]"
    served = f"GET /v1/models and /metrics, and POST {', '.join(PATHS)}"
    unserved = f"the gateway does not serve {asked}; it serves {served}"
    yield refuse(404, unserved, "!scrape !listing !inference || inference !METH_POST")
    is_large = f"{{ req.hdr_val(content-length) gt {routing.max_body} }}"
    yield refuse(413, wire.too_large(routing.max_body), is_large)
    yield from lanes.connection_limits(routing, "inference")
    yield "http-request wait-for-body time 60s if inference"
    # One in chunks that has not filled the buffer has ended.
    yield "http-request set-var(req.size) req.hdr_val(content-length)"
    yield "acl whole req.body_len,sub(req.size) eq 0"
    short = f"{{ req.body_len lt {_BUFFER_BYTES // 2} }}"
    model = "req.body,json_query('$.model'),bytes(0,257)"
    yield f"http-request set-var(txn.alias) {model} if inference whole || inference {short}"
    yield "http-request set-var(txn.route) var(txn.alias),sha2(256),bytes(0,8),hex"
    for name, kind in (("known", "share"), ("known", "serve"), ("shared", "share")):
        yield f"acl {name} {has(kind, 'ge 0').strip('{ }')}"
    yield from headers_from_variables()
    yield f"http-request set-header {wire.MODEL} %[var(txn.alias),base64] if known"


def _response_rules() -> Iterator[str]:
    """Put what the stages have said to each other into a client's terms."""
    yield f"http-response set-var(txn.alias) res.fhdr({wire.MODEL}),b64dec"
    is_own = f"{{ res.hdr({wire.OWN}agent) -m found }}"
    yield f"http-response set-status 503 if {{ status {wire.REFUSED} }} {is_own}"
    unready = refusal(503, f"no replica of {ASKED} stayed ready for long enough")
    yield f"http-response return {unready} if {{ status {wire.GO_ON} }}"
    yield f"http-response del-header {wire.OWN} -m beg"


def _reader() -> Iterator[str]:
    yield from ("backend reader", f"server reader unix@{word(wire.READER)}")


def _onward() -> Iterator[str]:
    """HAProxy ends a request to a dead host with no reply, so this stage before it gives one."""
    yield from ("backend onward", f"http-error {refusal(502, wire.host_lost(ASKED))}")
    yield f"server read {address_of(wire.READ.name)}"


def _read(routing: Routing) -> Iterator[str]:
    yield from stage(wire.READ.name)
    yield f"http-request set-var(txn.resent) req.hdr_val({wire.RESENT})"
    yield from (*lanes.queue_limits(routing), *affinity.by_header(), affinity.as_found_before())
    yield f"http-after-response set-header {wire.MODEL} %[var(txn.alias),base64]"
    yield f"use_backend share_%[var(txn.route)] if {has('share', 'ge 0')}"
    yield "use_backend lanes_%[var(txn.route)]"


def _metrics() -> Iterator[str]:
    yield from ("backend metrics", "timeout server 15s", f"server own unix@{word(wire.METRICS)}")


def _hop(routing: Routing) -> Iterator[str]:
    yield from ("frontend hop", f"maxconn {lanes.MOST_CONNECTIONS}", "backlog 4096")
    options = "ssl-min-ver TLSv1.3 alpn http/1.1"
    yield from (
        f"bind 0.0.0.0:{routing.port + 1} {peers.trust_in('')} {options}",
        *variables_from_headers(),
    )
    states = f"hdr {peers.STATES} %[{listing.own_states()}]"
    yield f"http-request return {answer(200, '{}')} {states} if {{ path /alive }}"
    yield from (
        *lanes.connection_limits(routing, "METH_POST"),
        *lanes.queue_limits(routing, "METH_POST"),
    )


def _inner(routing: Routing, heading: Iterator[str]) -> Iterator[str]:
    yield from (*heading, "acl scrape path_beg /metrics")
    yield f"http-request return status 200 if {{ path /ready }} {has('serve')}"
    yield "http-request return status 404 if { path /ready }"
    own = f"/metrics/{routing.host}"
    yield f"acl own path /metrics {word(own)}"
    for alias, name in routing.services.items():
        scrape = f"if {{ path {word(f'{own}/{name}')} }}"
        yield f"http-request set-var(txn.route) str({route_of(alias)}) {scrape}"
    is_unknown = f"!own !{has('serve', 'ge 0')}"
    yield refuse(
        404, "try /metrics, /metrics/HOST or /metrics/HOST/SERVICE", f"scrape {is_unknown}"
    )
    yield refuse(503, "the service is not loaded", f"scrape !own !{has('serve')}")
    gone = f"{routing.host.replace('%', '%%')} no longer serves {ASKED}"
    yield refuse(503, f"{gone}; `sparkform apply` mends the routes", is_unknown)
    yield from lanes.hand_back_rules()
    yield from ("use_backend metrics if own", "use_backend scrape_%[var(txn.route)] if scrape")
    yield "use_backend lanes_%[var(txn.route)]"
