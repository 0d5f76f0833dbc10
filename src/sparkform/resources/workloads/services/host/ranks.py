"""Runs one rank of a model that spans hosts. All of its ranks start together and end together.

A worker waits for its head with no container and no memory. The head connects to each, has each
take its host's turn, and says go. When a connection or a container ends, they all do.
"""

import argparse
import os
import select
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

from sparkform.agent.memory_usage import meminfo
from sparkform.agent.network import split_endpoint
from sparkform.agent.paths import AVAILABLE
from sparkform.agent.system import Failure
from sparkform.resources.units.host import prestart
from sparkform.resources.units.host.lifecycle import log_of
from sparkform.resources.units.host.starts import note_stage, read_start
from sparkform.resources.workloads.host import container

_HERE = "here"
# The worker's greeting, the head's request for a turn and its grant, the start, and the answer.
_HELLO, _TURN, _GO, _SERVING = b"h", b"t", b"g", b"s"
# Precedes the log of a worker that failed.
_FAULT = b"!"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("ranks")
    parser.add_argument("unit")
    parser.add_argument("--claim", type=int, required=True)
    parser.add_argument("--turn", action="append", metavar="ADDRESS:PORT", help=f"or `{_HERE}`")
    parser.add_argument("--listen", metavar="ADDRESS:PORT")
    parser.add_argument("--head", metavar="ADDRESS")
    parser.add_argument("--agree", action="store_true", help="on how much memory is available")
    divide = arguments.index("--")
    options, argv = parser.parse_args(arguments[:divide]), arguments[divide + 1 :]
    # The client gets the signal too, and passes it on; the unit removes what is left.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    if options.listen:
        _follow(options.unit, options.claim, options.listen, options.head, argv, options.agree)
    else:
        _lead(options.unit, options.claim, options.turn, argv, options.agree)


def _lead(unit: str, claim: int, turns: list[str], argv: list[str], agree: bool) -> None:
    # No limit: a peer may boot much later, and waiting must use up no restart.
    while not (workers := _gather(unit, claim, turns)):
        prestart.pause(unit, "peers", 1)
    for worker in workers:
        worker.sendall(_GO)
    if agree:
        least = min(meminfo()["MemAvailable"] // 1024, *map(_hear_number, workers))
        os.environ[AVAILABLE] = str(least)
        for worker in workers:
            worker.sendall(least.to_bytes(8))
    client, is_serving = subprocess.Popen(argv), False
    while client.poll() is None:
        for worker in select.select(list(workers), [], [], 0.5)[0]:
            raise Failure(f"the rank at {workers[worker]} ended\n{_last_words(worker)}")
        if not is_serving and (is_serving := read_start(unit).stage == "ready"):
            for worker in workers:
                worker.sendall(_SERVING)
    raise Failure(f"its container ended with status {client.returncode}")


def _gather(unit: str, claim: int, turns: list[str]) -> dict[socket.socket, str]:
    """Its workers, once every host has given the group its turn; none if one is absent."""
    with ExitStack() as stack, suppress(OSError):
        workers = {}
        for endpoint in (endpoint for endpoint in turns if endpoint != _HERE):
            worker = stack.enter_context(
                socket.create_connection(split_endpoint(endpoint), timeout=3)
            )
            _expect(worker, _HELLO)
            workers[endpoint] = _kept_alive(worker)
        # A stage that, unlike `turn`, keeps no place in this host's queue.
        note_stage(unit, "gathering")
        for endpoint in turns:
            if endpoint == _HERE:
                prestart.take_turn(unit, read_start(unit).rank, claim, drop_cache=True)
            else:
                workers[endpoint].sendall(_TURN)
                _expect(workers[endpoint], _TURN)
        stack.pop_all()
        return {worker: endpoint.rpartition(":")[0] for endpoint, worker in workers.items()}
    return {}


def _follow(unit: str, claim: int, endpoint: str, head: str, argv: list[str], agree: bool) -> None:
    with socket.create_server(split_endpoint(endpoint)) as listener:
        while read_start(unit).stage != "ready":
            time.sleep(0.05)
        while True:
            connection, (address, _) = listener.accept()
            with connection, suppress(OSError):
                if address == head:
                    _work(unit, claim, _kept_alive(connection), argv, agree)
            note_stage(unit, "ready")


def _work(unit: str, claim: int, head: socket.socket, argv: list[str], agree: bool) -> None:
    head.sendall(_HELLO)
    _expect(head, _TURN)
    try:
        prestart.take_turn(unit, read_start(unit).rank, claim, drop_cache=True)
    except Failure as failure:
        head.sendall(_FAULT + str(failure).encode())
        return
    head.sendall(_TURN)
    _expect(head, _GO)
    if agree:
        head.sendall((meminfo()["MemAvailable"] // 1024).to_bytes(8))
        os.environ[AVAILABLE] = str(_hear_number(head))
    client, began = subprocess.Popen(argv), time.time()
    try:
        while client.poll() is None:
            if select.select([head], [], [], 0.5)[0]:
                _expect(head, _SERVING)
                note_stage(unit, "ready")
        head.sendall(_FAULT + log_of(os.environ["INVOCATION_ID"], since=began).encode())
    finally:
        client.kill()
        client.wait()
        container.clear(unit)


def _expect(peer: socket.socket, word: bytes) -> None:
    if (heard := peer.recv(1)) == _FAULT:
        raise Failure(f"the rank at {peer.getpeername()[0]} cannot start: {_last_words(peer)}")
    if heard != word:
        raise ConnectionError("the other rank has gone")


def _hear_number(peer: socket.socket) -> int:
    if len(heard := peer.recv(8, socket.MSG_WAITALL)) < 8:
        raise ConnectionError("the other rank has gone")
    return int.from_bytes(heard)


def _last_words(worker: socket.socket) -> str:
    worker.settimeout(2)
    heard = b""
    with suppress(OSError):
        while chunk := worker.recv(2**16):
            heard += chunk
    return heard.removeprefix(_FAULT).decode(errors="replace")


def _kept_alive(connection: socket.socket) -> socket.socket:
    """A host that loses its power or its cable says nothing, and is noticed within 30 s."""
    connection.settimeout(None)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 30_000)
    return connection
