"""Answer /metrics, in Prometheus's format. systemd starts this when HAProxy connects."""

import json
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from sparkform.agent.protocol import attempt
from sparkform.resources.gateway.host import counts, haproxy, router, wire
from sparkform.resources.gateway.host.peers import peer_backend, ready_backends
from sparkform.resources.gateway.records import Routing, stored_routing

_LINGER_SECONDS = 70


class Figure(NamedTuple):
    # It follows `sparkform_`. One that ends in `_total` is a counter.
    name: str
    value: float
    labels: Mapping[str, str] = {}


def requests(routing: Routing) -> Iterator[Figure]:
    tallies = counts.brought_up_to_date(routing)
    for alias in routing.aliases:
        total = sum(one.requests for one in tallies if one.alias == alias)
        yield Figure("requests_total", total, {"alias": alias})
    for key in routing.keys:
        total = sum(one.requests for one in tallies if one.key == key and one.alias)
        yield Figure("key_requests_total", total, {"key": key})
    for one in tallies:
        labels = {"key": one.key, "alias": one.alias, "status": one.status}
        yield Figure("responses_total", one.requests, labels)
        yield Figure("response_seconds_total", one.milliseconds / 1000, labels)


def routes(routing: Routing) -> Iterator[Figure]:
    servers = haproxy.servers()

    def ready(*backends: str) -> int:
        own = (row for row in servers.values() if row["pxname"] in backends)
        return sum(row["status"].startswith("UP") for row in own)

    for alias in routing.aliases:
        yield Figure("replicas_ready", ready(*ready_backends(routing, alias)), {"alias": alias})
    for name in routing.peers:
        yield Figure("peer_up", ready(peer_backend(name)), {"host": name})
    for alias in routing.services:
        load = haproxy.load_of(haproxy.route_of(alias), servers)
        yield Figure("requests_in_hand", load.in_hand, {"alias": alias})
        yield Figure("requests_waiting", load.waiting, {"alias": alias})


def states(routing: Routing) -> Iterator[Figure]:
    found = router.states()
    for alias, service in routing.services.items():
        for state in router.STATES:
            labels = {"alias": alias, "service": service, "state": state}
            yield Figure("service_state", int(found.get(alias, router.FAILED) == state), labels)


# Each is asked at every scrape, as root. One that fails costs only its own figures.
SOURCES: list[Callable[[Routing], Iterator[Figure]]] = [requests, routes, states]


def text_of(figures: Iterable[Figure]) -> str:
    families: dict[str, list[str]] = {}
    for name, value, labels in figures:
        kind = "counter" if name.endswith("_total") else "gauge"
        pairs = (f"{key}={json.dumps(text, ensure_ascii=False)}" for key, text in labels.items())
        lines = families.setdefault(name, [f"# TYPE sparkform_{name} {kind}\n"])
        lines.append(f"sparkform_{name}{{{','.join(pairs)}}} {value}\n")
    return "".join(line for lines in families.values() for line in lines)


def gathered(routing: Routing) -> list[Figure]:
    figures: list[Figure] = []
    for source in SOURCES:
        if error := attempt(partial(figures.extend, source(routing))).error:
            print(f"<4>sparkform: the metrics lack their {source.__name__}: {error}", flush=True)
        figures.append(Figure("metrics_missing", int(bool(error)), {"source": source.__name__}))
    return figures


def attend(connection: socket.socket) -> None:
    with connection.makefile("rb") as stream:
        wire.read_head(stream)
    if routing := stored_routing():
        wire.reply(connection, 200, text_of(gathered(routing)), {"content-type": "text/plain"})
    else:
        lost = "the gateway's record is lost; `sparkform apply` writes it again"
        wire.reply(connection, 503, wire.error_json(503, lost))


def main(arguments: list[str]) -> None:
    wire.serve(wire.activated(), attend, _LINGER_SECONDS)
