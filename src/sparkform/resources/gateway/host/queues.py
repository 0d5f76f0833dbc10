"""Hold requests until their model can answer, and load it if it is on demand.

systemd starts this when HAProxy connects, and it ends soon after the last request has gone. It
passes nothing on: it only tells HAProxy to try again now, or why the request cannot be served.
"""

import socket
import threading
import time
from base64 import b64decode
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from sparkform.agent.protocol import Query, attempt
from sparkform.agent.system import Failure, if_free
from sparkform.agent.systemd import shows_up, unit_state
from sparkform.resources.gateway.host import haproxy, on_demand, router, wire
from sparkform.resources.units.host import recovery, traffic
from sparkform.resources.units.host.loans import current_pauses
from sparkform.resources.units.host.starts import RESTING, read_start
from sparkform.resources.units.records import Record, Version, read_records

_LINGER_SECONDS = 10
# Within this time every gateway has seen that a replica is ready.
_NOTICE_SECONDS = 2


@dataclass
class _Queue:
    """The requests that wait for one model. They go on, or are refused, together."""

    # None lets them go on.
    refusal: "Future[str | None]" = field(default_factory=Future)
    waiting: set[threading.Thread] = field(default_factory=set)


class Queues:
    def __init__(self) -> None:
        self._queues: dict[str, _Queue] = {}
        self._lock = threading.Lock()

    def serve(self, listener: socket.socket) -> None:
        wire.serve(listener, self._handle, _LINGER_SECONDS)

    def _handle(self, connection: socket.socket) -> None:
        deadline = time.monotonic() + wire.WAIT_SECONDS
        connection.settimeout(wire.WAIT_SECONDS)
        with connection.makefile("rb") as stream:
            headers = wire.read_head(stream)[1]
            # A reply that came before the whole body could be lost. The reader has a copy.
            left = int(headers.get("content-length", 0))
            while left and (piece := stream.read1(min(left, 2**16))):
                left -= len(piece)
        reply = partial(_reply, connection, b64decode(headers.get(wire.MODEL, "")).decode())
        if left or headers.get(wire.HAND_BACK) == "now":
            return reply(None)
        queue = self._join(headers.get(wire.ROUTE, ""))
        try:
            queue.refusal.add_done_callback(lambda done: reply(done.result()))
            # HAProxy hangs up once it has its reply, or once the client has left.
            while connection.recv(2**16):
                connection.settimeout(max(deadline - time.monotonic(), 1))
        except TimeoutError:
            reply(f"the model was not ready within {wire.WAIT_SECONDS} s", 503)
        finally:
            queue.waiting.discard(threading.current_thread())

    def _join(self, route: str) -> _Queue:
        with self._lock:
            is_first = route not in self._queues
            queue = self._queues.setdefault(route, _Queue())
            queue.waiting.add(threading.current_thread())
        if is_first:
            threading.Thread(target=self._resolve, args=[route, queue]).start()
        return queue

    def _resolve(self, route: str, queue: _Queue) -> None:
        def look() -> None:
            alone_at = time.monotonic()
            while not queue.refusal.done() and not self._is_deserted(route, queue):
                if _is_open(route):
                    self._decide(route, queue, None)
                elif _must_load(route):
                    self._load(route, queue)
                    alone_at = time.monotonic()
                else:
                    if not _is_ready_elsewhere(route):
                        alone_at = time.monotonic()
                    elif time.monotonic() - alone_at > _NOTICE_SECONDS:
                        # The gateway that chose this replica then asks the other.
                        raise Failure("this replica is not ready, though another is")
                    time.sleep(0.2)

        if (error := attempt(look).error) is not None:
            self._decide(route, queue, error)

    def _load(self, route: str, queue: _Queue) -> None:
        if self._is_deserted(route, queue):
            return
        # So that the list of models says that it loads.
        threading.Timer(1, attempt, [router.admit]).start()
        with on_demand.awake(partial(_on_demand, route), lambda: bool(queue.waiting)):
            deadline = time.monotonic() + 5
            while not _is_open(route):
                if time.monotonic() > deadline or not queue.waiting:
                    return
                time.sleep(0.05)
            self._decide(route, queue, None)
            # They must have reached the engine before another model may displace it.
            for thread in list(queue.waiting):
                thread.join(max(deadline - time.monotonic(), 1))
            time.sleep(0.02)

    def _is_deserted(self, route: str, queue: _Queue) -> bool:
        with self._lock:
            if not queue.waiting and self._queues.get(route) is queue:
                del self._queues[route]
            return not queue.waiting

    def _decide(self, route: str, queue: _Queue, refusal: str | None) -> None:
        with self._lock:
            if self._queues.get(route) is queue:
                del self._queues[route]
        if not queue.refusal.done():
            queue.refusal.set_result(refusal)


class Wake(Query[None]):
    """Wait in its queue as a request does. It is a query, since no deploy is needed for that."""

    alias: str

    limit_seconds = wire.WAIT_SECONDS + 60

    def run(self) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(wire.HOLD))
            route = haproxy.route_of(self.alias)
            connection.sendall(wire.head("GET / HTTP/1.1", {wire.ROUTE: route}))
            reply = connection.makefile().read()
        if not reply.startswith(f"HTTP/1.1 {wire.GO_ON}"):
            raise Failure(f"{self.alias} could not be loaded: {reply.rpartition(chr(10))[2]}")


def main(arguments: list[str]) -> None:
    Queues().serve(wire.activated())


def _is_open(route: str) -> bool:
    """HAProxy has its own check of an engine, which must have passed too."""
    is_fit = route in router.admit()
    return is_fit and haproxy.servers().get(haproxy.engine_of(route), {}).get("status") == "UP"


def _is_ready_elsewhere(route: str) -> bool:
    replicas = (row for row in haproxy.servers().values() if row["pxname"] == f"ready_{route}")
    return any(row["status"] == "UP" for row in replicas)


def _must_load(route: str) -> bool:
    """Otherwise it is on its way. Raises Failure if waiting for it would be in vain."""
    if (version := _on_demand(route)) and not traffic.is_fit(version.unit):
        return True
    for unit in _records(route):
        if shows_up(unit_state(unit)) and read_start(unit).stage != RESTING:
            return False
    with if_free(recovery.LOCK) as is_at_rest:
        if is_at_rest and not recovery.UNFINISHED.exists():
            raise Failure("the model is not running on its host; `sparkform status` says why")
    return False


def _on_demand(route: str) -> Version | None:
    kept = (record.current for record in _records(route).values())
    return next((version for version in kept if version and version.is_on_demand), None)


def _records(route: str) -> dict[str, Record]:
    """Raises Failure for a model that is paused."""
    found: dict[str, Record] = {}
    for unit, record in read_records().items():
        for version in record.in_use:
            if version.takes_requests and haproxy.route_of(version.called) == route:
                if pause := next((p for p in current_pauses() if version.is_paused([p])), None):
                    raise Failure(f"the model {pause.terms}")
                if record.doubt and not record.trial:
                    raise Failure("the model's answers made no sense; `sparkform status` says more")
                if record.trial or not record.parked:
                    found[unit] = record
    return found


def _reply(
    connection: socket.socket, model: str, refusal: str | None, status: int = wire.REFUSED
) -> None:
    if not refusal:
        return wire.reply(connection, wire.GO_ON, "")
    message = f"`{model}` cannot answer: {refusal}" if model else refusal
    return wire.reply(connection, status, wire.error_json(503, message), {wire.OWN + "agent": 1})
