"""Answer /metrics, in Prometheus's format. systemd starts this when HAProxy connects."""

import json
import shutil
import socket
import ssl
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sparkform.agent.memory_usage import meminfo
from sparkform.agent.protocol import attempt
from sparkform.agent.records import host_record
from sparkform.agent.system import Json, run
from sparkform.agent.systemd import process_states
from sparkform.resources.gateway.host import counts, haproxy, router, wire
from sparkform.resources.gateway.host.peers import peer_backend, ready_backends
from sparkform.resources.gateway.records import Routing, stored_routing
from sparkform.resources.units.host.rollbacks import rollbacks
from sparkform.resources.units.records import latest_versions, read_records

# Prometheus learns here what there is to scrape.
TARGETS = "/metrics?targets"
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


def units(routing: Routing) -> Iterator[Figure]:
    versions, undone = latest_versions(read_records()), rollbacks()
    found = process_states(*(one.unit for one in versions))
    for one in (one for one in versions if not one.is_worker):
        labels = {"kind": one.kind, "name": one.service}
        yield Figure("restarts_total", int(found[one.unit]["NRestarts"]), labels)
        yield Figure("rollbacks_total", undone[one.unit], labels)


def memory(routing: Routing) -> Iterator[Figure]:
    found = meminfo()
    yield Figure("memory_available_bytes", found["MemAvailable"])
    yield Figure("memory_size_bytes", found["MemTotal"])


def disks(routing: Routing) -> Iterator[Figure]:
    stores = (path for path in sorted(host_record().stores) if Path(path).exists())
    for path in {Path(path).stat().st_dev: path for path in (*stores, "/")}.values():
        usage = shutil.disk_usage(path)
        yield Figure("disk_available_bytes", usage.free, {"path": path})
        yield Figure("disk_size_bytes", usage.total, {"path": path})


def certificate(routing: Routing) -> Iterator[Figure]:
    if routing.tls:
        end = run("openssl", "x509", "-noout", "-enddate", "-in", routing.tls).stdout
        seconds = ssl.cert_time_to_seconds(end.strip().removeprefix("notAfter="))
        yield Figure("certificate_expiry_timestamp_seconds", seconds)


# Each is asked at every scrape, as root. One that fails costs only its own figures.
SOURCES: list[Callable[[Routing], Iterator[Figure]]] = [
    *(requests, routes, states, units),
    *(memory, disks, certificate),
]


def targets(routing: Routing, address: str) -> list[Json]:
    """List each host and each of its services. All are reached through this gateway."""
    hosts = {routing.host: list(routing.services.values())}
    hosts |= {name: peer.services for name, peer in routing.peers.items()}
    names = (name for host in hosts for name in (host, *(f"{host}/{s}" for s in hosts[host])))
    return [
        {"targets": [address], "labels": {"instance": name, "__metrics_path__": f"/metrics/{name}"}}
        for name in names
    ]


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
        request, headers = wire.read_head(stream)
    if not (routing := stored_routing()):
        lost = "the gateway's record is lost; `sparkform apply` writes it again"
        wire.reply(connection, 503, wire.error_json(503, lost))
    elif TARGETS in request.split():
        wire.reply(connection, 200, json.dumps(targets(routing, headers.get("host", ""))))
    else:
        wire.reply(connection, 200, text_of(gathered(routing)), {"content-type": "text/plain"})


def main(arguments: list[str]) -> None:
    wire.serve(wire.activated(), attend, _LINGER_SECONDS)
