"""What TCP carries over one interface of a link. The receiver does the counting."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from sparkform.agent.deploy_lock import is_held_by
from sparkform.agent.jobs import Job, Progress, Status
from sparkform.agent.protocol import Request
from sparkform.agent.system import Failure

# One stream is bound by one core, well below the link's speed.
STREAMS = 8
SECONDS = 2
_BLOCK = 4 * 2**20
_PATIENCE_SECONDS = 10


class Receive(Job[float]):
    """Give the gigabits a second that come from `peer`. It listens no longer than the run lasts."""

    run_id: str
    address: str
    peer: str

    def run(self, progress: Progress) -> float:
        with socket.create_server((self.address, 0)) as port, ThreadPoolExecutor(STREAMS) as pool:
            port.settimeout(0.1)
            progress.announce(Status(stage="listening", port=port.getsockname()[1]))
            deadline, streams = time.monotonic() + 3 * _PATIENCE_SECONDS, []
            for _ in range(STREAMS):
                streams.append(pool.submit(_drain, _admit(port, self.peer, self.run_id, deadline)))
            port.close()
            sizes, starts, ends = zip(*(stream.result() for stream in streams), strict=True)
        return float(8 * sum(sizes) / (max(ends) - min(starts)) / 10**9)


class Send(Request[float | None]):
    """Give the gigabits a second that the interface says it has."""

    address: str
    peer: str
    port: int
    interface: str

    def run(self) -> float | None:
        ends = (self.peer, self.port), _PATIENCE_SECONDS, (self.address, 0)
        with (
            os.fdopen(os.memfd_create("zeros"), "w+b") as zeros,
            ThreadPoolExecutor(STREAMS) as pool,
        ):
            zeros.write(bytes(_BLOCK))
            zeros.flush()
            try:
                streams = [socket.create_connection(*ends) for _ in range(STREAMS)]
                deadline = time.monotonic() + SECONDS
                list(pool.map(lambda stream: _pour(stream, zeros.fileno(), deadline), streams))
            except OSError as error:
                raise Failure(f"no TCP from {self.address} to {self.peer}: {error}") from None
        return _reported_gigabits(self.interface)


def _admit(listener: socket.socket, peer: str, run_id: str, deadline: float) -> socket.socket:
    while is_held_by(run_id) and time.monotonic() < deadline:
        with suppress(TimeoutError):
            stream, (source, _) = listener.accept()
            if source == peer:
                return stream
            stream.close()
    raise Failure(f"nothing came from {peer}")


def _drain(stream: socket.socket) -> tuple[int, float, float]:
    size, buffer, started = 0, bytearray(_BLOCK), time.monotonic()
    with stream:
        stream.settimeout(_PATIENCE_SECONDS)
        # MSG_TRUNC discards in the kernel, so that copying is not what gets measured.
        while count := stream.recv_into(buffer, _BLOCK, socket.MSG_TRUNC):
            size += count
    return size, started, time.monotonic()


def _pour(stream: socket.socket, zeros: int, deadline: float) -> None:
    with stream, os.fdopen(zeros, "rb", 0, closefd=False) as file:
        while time.monotonic() < deadline:
            stream.sendfile(file, 0, _BLOCK)


def _reported_gigabits(interface: str) -> float | None:
    try:
        megabits = int(Path("/sys/class/net", interface, "speed").read_text())
    except (OSError, ValueError):
        return None
    return megabits / 1000 if megabits > 0 else None
