"""Runs once a unit's program has started. The unit becomes active only if the program answers."""

import argparse
import os
import re
import time

from sparkform.agent.network import request, sockets
from sparkform.agent.protocol import Query
from sparkform.agent.system import Failure, process_stat, processes_in
from sparkform.resources.units.host.starts import note_stage

# A program with no port shows only that it stays up.
STAY_SECONDS = 3
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "*": "127.0.0.1", "::": "::1"}


class Deadline:
    def __init__(self, seconds: int) -> None:
        self.seconds, self.pid = seconds, int(os.environ.get("MAINPID", "0"))
        self.restart()

    def restart(self) -> None:
        self.at = time.monotonic() + self.seconds

    def pause(self, until: str, seconds: float = 0.1) -> None:
        """Wait a moment, unless the program has died or its time is up."""
        if not process_stat(self.pid):
            raise Failure(f"it exited before it {until}")
        if time.monotonic() > self.at:
            raise Failure(f"it had not {until} after {self.seconds} s")
        time.sleep(seconds)


class Probe(Query[str | None]):
    unit: str
    port: int
    health: str | None

    def run(self) -> str | None:
        return lack_of(self.unit, self.port, self.health)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("ready")
    parser.add_argument("unit")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--health", help="a path that must answer")
    parser.add_argument("--timeout", type=int, required=True)
    options = parser.parse_args(arguments)
    deadline = Deadline(options.timeout + STAY_SECONDS)
    while lack := lack_of(options.unit, options.port, options.health):
        deadline.pause(lack, 0.2)
    for _ in range(0 if options.port else 10 * STAY_SECONDS):
        deadline.pause(f"stayed up for {STAY_SECONDS} s")
    note_stage(options.unit, "ready")


def lack_of(unit: str, port: int, health: str | None) -> str | None:
    """Say what the unit has yet to do, if anything."""
    if not port:
        return None
    # Only root can see whose a socket is.
    own = processes_in(f"/{re.escape(unit)}") if os.geteuid() == 0 else None
    if not (address := listening_address(port, own)):
        return f"listened on port {port}"
    status = request(port, health, address=address)[0] if health else 200
    return None if 200 <= status < 400 else f"answered {health} (HTTP {status})"


def listening_address(port: int, pids: set[int] | None) -> str | None:
    """Find where to reach one of `pids` on a port. Another program's answer must not count."""
    for line in sockets("--listening", f"sport = :{port}").splitlines():
        if pids is None or pids.intersection(map(int, re.findall(r"pid=(\d+),", line))):
            address = line.split()[3].rpartition(":")[0].partition("%")[0].strip("[]")
            return _ANY_ADDRESS.get(address, address)
    return None
