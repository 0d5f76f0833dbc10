"""Word the way from a host's gateway to its engines, with a queue for each model.

    lanes_R  has a lane for each key, which lets as many through as the engine has slots
    queue_R  lets as many through in all, in the order in which they came. So keys take turns
    serve_R  is the engine. It is closed until the agent opens it
    wait     has the agent hold a request while that is closed, and then tries again

The queues stand before `serve_R`, so a drain waits only for the requests in hand. After a reload,
those that wait in the old process go on through the new one, which the agent can still reach.
"""

from collections.abc import Iterable, Iterator

from sparkform.resources.gateway.host import wire
from sparkform.resources.gateway.host.haproxy import ENGINE_KEYS, route_of
from sparkform.resources.gateway.host.syntax import (
    ASKED,
    address_of,
    has,
    health_check,
    refusal,
    refuse,
    stage,
    word,
)
from sparkform.resources.gateway.records import Routing, Served

# The most requests of one key for one model, waiting or in hand.
DEPTH = 1280
# With so many in all, it takes only those of a key that has few for that model.
CROWDED, _FEW = 2048, 8
# What one key may hold, and all together. The connections beyond are for /health and the like.
_MOST_OF_A_KEY, MOST_REQUESTS, MOST_CONNECTIONS = 2112, 2304, 2560
LANES = 16
# These need no slot, so they do not wait behind answers.
COUNTING_PATHS = (
    "/tokenize",
    "/detokenize",
    "/v1/messages/count_tokens",
    "/v1/responses/input_tokens",
)


def sections(routing: Routing) -> Iterator[Iterable[str]]:
    yield "backend held", "stick-table type string len 96 size 100k expire 1m store conn_cur"
    yield *stage("queue"), "use_backend queue_%[var(txn.route)]"
    yield _engines()
    for alias in routing.services:
        served, route = routing.served.get(alias, Served()), route_of(alias)
        yield from (_lanes(route, served), _queue(route, served), _serve(route, served))
        yield _scrape(route)
    yield _wait()
    yield "backend back", f"http-request set-header {wire.HAND_BACK} now", _agent()


def connection_limits(routing: Routing, condition: str = "") -> Iterator[str]:
    """Refuse, before its body is read, a request for which there is no room."""
    yield _count_hops(routing)
    yield f"http-request track-sc1 var(txn.who),concat(/) table held if TRUE {condition}"
    own = f"this key has {_MOST_OF_A_KEY} requests at the gateway, which is the limit"
    yield refuse(429, own, f"{{ sc1_conn_cur gt {_MOST_OF_A_KEY} }}")
    full = f"the gateway of {routing.host} has {MOST_REQUESTS} requests, which is the limit"
    yield refuse(503, full, f"{_holds(MOST_REQUESTS)} {condition}")


def queue_limits(routing: Routing, condition: str = "") -> Iterator[str]:
    """Refuse a request whose key has too many for its model."""
    yield _count_hops(routing)
    pair = "var(txn.route),concat(/,txn.who)"
    yield f"http-request track-sc0 {pair} table held if TRUE {condition}"
    deep = f"this key has {DEPTH} requests for {ASKED} already, which is the limit"
    yield refuse(429, deep, f"{{ sc0_conn_cur gt {DEPTH} }}")
    crowded = f"the gateway has over {CROWDED} requests, and this key has several for {ASKED}"
    yield refuse(429, crowded, f"{{ sc0_conn_cur gt {_FEW} }} {_holds(CROWDED)}")


def hand_back_rules() -> Iterator[str]:
    """Give a request back to the gateway that chose this replica, if another is ready."""
    unwanted = f"!{has('serve')} {_is_from('share')} {has('ready')}"
    is_large = f"{{ req.hdr({wire.RESENT}) -m found }}"
    yield f"http-request return status {wire.GO_ON} if {unwanted} !{is_large}"
    # A reply that came before the whole body could be lost, so the agent reads that first.
    yield f"use_backend back if {unwanted}"


def _count_hops(routing: Routing) -> str:
    return f"http-request set-var(req.hops) {'fe_conn(hop)' if routing.peers else 'int(0)'}"


def _holds(requests: int) -> str:
    return f"{{ fe_conn(public),add(req.hops) gt {requests} }}"


def _is_from(backend: str) -> str:
    return f"{{ req.hdr({wire.HAND_BACK}) -m str {backend} }}"


def _engines() -> Iterator[str]:
    yield from stage("engines")
    yield f"http-request return status {wire.GO_ON} if !{has('serve')} {_is_from('wait')}"
    yield from hand_back_rules()
    yield f"use_backend serve_%[var(txn.route)] if {has('serve')}"
    yield "default_backend wait"


def _queue_timeout() -> Iterator[str]:
    yield f"timeout queue {wire.WAIT_SECONDS}s"
    yield f"http-error {refusal(503, wire.no_slot(ASKED))}"


def _lanes(route: str, served: Served) -> Iterator[str]:
    yield from (f"backend lanes_{route}", *_queue_timeout())
    # Where keys share a lane, one that has nothing else here goes first.
    yield "http-request track-sc2 var(txn.route),concat(+,txn.who) table held"
    yield "http-request set-priority-class int(1) if { sc2_conn_cur gt 1 }"
    yield f"use-server counting if {{ path {' '.join(COUNTING_PATHS)} }}"
    yield f"use-server lane%[req.hdr({wire.LANE})] if TRUE"
    yield f"server counting {address_of('engines')} maxconn 4 weight 0"
    yield f"default-server maxconn {served.slots}"
    yield from (f"server lane{lane} {address_of('queue')}" for lane in range(LANES))


def _queue(route: str, served: Served) -> Iterator[str]:
    yield from (f"backend queue_{route}", *_queue_timeout())
    yield f"server slots {address_of('engines')} maxconn {served.slots}"


def _as_from_this_host(route: str) -> Iterator[str]:
    """A server on loopback may refuse any other host or origin."""
    key = f"str({route}),map_str({word(ENGINE_KEYS)}),b64dec"
    yield f"http-request set-header authorization %[{key}] if {{ {key} -m beg Bearer }}"
    yield from ("http-request set-header host localhost", "http-request del-header origin")
    yield f"http-request del-header {wire.OWN} -m beg"


def _serve(route: str, served: Served) -> Iterator[str]:
    yield from (f"backend serve_{route}", "retries 0")
    may_go_on = f"{{ req.hdr({wire.HAND_BACK}) -m found }}"
    yield f"http-request set-var(txn.may_go_on) bool(1) if {may_go_on}"
    yield from _as_from_this_host(route)
    yield f"http-error {refusal(503, f'the engine of {ASKED} takes no connection')}"
    # Not for an engine that broke off: that request could end the next replica too.
    is_unstarted = "{ status 503 } { var(txn.may_go_on) -m found }"
    yield f"http-after-response set-status {wire.GO_ON} if {is_unstarted}"
    if served.task in ("embed", "rerank"):
        yield from _context_error_rules()
    yield from health_check(served.health or "/health")
    # Some servers have no such route, or want their key for it.
    yield "http-check expect status 200-399,401,404"
    checks = "check inter 2s downinter 200ms fall 1 rise 1"
    refusals = "observe layer4 error-limit 1 on-error mark-down"
    yield f"server engine 127.0.0.1:1 disabled {checks} {refusals}"


def _context_error_rules() -> Iterator[str]:
    """llama-server calls an input that is too long its own fault, so clients would try again."""
    yield "http-response wait-for-body time 1s if { status 500 }"
    cause = f"an input is longer than the `context` of {ASKED}; split it, or raise `context`"
    is_too_long = f"{{ status 500 }} {{ res.body -m sub {word('physical batch size')} }}"
    yield f"http-response return {refusal(400, cause)} if {is_too_long}"


def _scrape(route: str) -> Iterator[str]:
    """Apart, so that a scrape is no use of the model."""
    yield from (f"backend scrape_{route}", *_as_from_this_host(route))
    yield from ("http-request set-path /metrics", "timeout server 10s")
    yield "server metrics 127.0.0.1:1"


def _wait() -> Iterator[str]:
    yield from ("backend wait", f"http-request set-header {wire.HAND_BACK} wait", "balance first")
    yield f"http-error {refusal(503, f'{ASKED} is not ready, and its host cannot hold a request')}"
    # Each try goes to the other server than the one before.
    yield from (f"retry-on conn-failure empty-response {wire.GO_ON}", "option redispatch 1")
    yield from (f"retries {wire.MOST_TRIES}", _agent(), f"server engines {address_of('engines')}")


def _agent() -> str:
    return f"server agent unix@{word(wire.HOLD)}"
