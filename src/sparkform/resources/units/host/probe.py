"""Runs once a unit's program has started. The unit becomes active only if the program answers."""

import argparse
import os
import re
import time
from pathlib import Path

from sparkform.agent.docker import inspect_container
from sparkform.agent.network import request, sockets
from sparkform.agent.protocol import Query
from sparkform.agent.system import Failure, process_stat, processes_in, read_text
from sparkform.resources.units.host.loading import measuring
from sparkform.resources.units.host.memory import shortage
from sparkform.resources.units.host.starts import note_stage, read_start
from sparkform.resources.units.records import Version

# A program with no port shows only that it stays up.
STAY_SECONDS = 3
# As the kernel writes them in /proc/net.
_LOOPBACK = "(0{16}FFFF0000)?.{6}7F|0{24}01000000"
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "*": "127.0.0.1", "::": "::1"}


class Deadline:
    def __init__(self, seconds: int, unit: str = "") -> None:
        self.unit = unit
        self.seconds, self.pid = seconds, int(os.environ.get("MAINPID", "0"))
        self.restart()

    def restart(self) -> None:
        self.at = time.monotonic() + self.seconds

    def pause(self, until: str, seconds: float = 0.1) -> None:
        """Wait a moment, unless the program has died or its time is up."""
        if not process_stat(self.pid):
            raise Failure(f"it exited before it {until}")
        # A load fills the memory in seconds, which is too fast for the watch.
        if short := shortage():
            raise Failure(f"it was stopped before it {until}, since {short}")
        # Its end would free memory.
        if time.monotonic() > self.at and not (self.unit and set(measuring()) - {self.unit}):
            raise Failure(f"it had not {until} after {self.seconds} s")
        time.sleep(seconds)


class Probe(Query[str | None]):
    unit: str
    port: int
    health: str | None
    # The slice of a container that has a network of its own.
    container: str | None = None
    # Where it listens there, if not on `port`.
    inner_port: int = 0

    def run(self) -> str | None:
        """Say what the unit has yet to do, if anything."""
        port, health, address = self.port, self.health, "127.0.0.1"
        if self.container:
            pids, inner = processes_in(f"/{re.escape(self.container)}/"), self.inner_port or port
            if lack := _lack_inside(pids, inner):
                return lack
            if health and not port:
                if not (address := _address_inside(min(pids))):
                    return "joined its network"
                port = inner
            elif read_start(self.unit).is_apart:
                port = _port_on_trial(self.unit, inner)
        elif port:
            # Only root can see whose a socket is.
            own = processes_in(f"/{re.escape(self.unit)}") if os.geteuid() == 0 else None
            if not (address := listening_address(port, own) or ""):
                return f"listened on port {port}"
        status = request(port, health, address=address)[0] if health else 200
        return None if 200 <= status < 400 else f"answered {health} (HTTP {status})"


def probe_of(version: Version) -> Probe:
    container = version.cgroup if version.is_isolated else None
    return Probe(version.unit, version.port, version.health, container, version.inner_port)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("ready")
    parser.add_argument("unit")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--inner-port", type=int, default=0)
    parser.add_argument("--health", help="a path that must answer")
    parser.add_argument("--slice", help="where its container's processes are")
    parser.add_argument("--timeout", type=int, required=True)
    options = parser.parse_args(arguments)
    deadline = Deadline(options.timeout + STAY_SECONDS, options.unit)
    probe = Probe(options.unit, options.port, options.health, options.slice, options.inner_port)
    while lack := probe.run():
        deadline.pause(lack, 0.2)
    for _ in range(0 if options.port or options.inner_port else 10 * STAY_SECONDS):
        deadline.pause(f"stayed up for {STAY_SECONDS} s")
    note_stage(options.unit, "ready")


def _port_on_trial(unit: str, port: int) -> int:
    """Docker has chosen one that no user knows."""
    container = inspect_container(unit)
    published = container and (container["NetworkSettings"]["Ports"] or {}).get(f"{port}/tcp")
    return int(published[0]["HostPort"]) if published else 0


def _address_inside(pid: int) -> str:
    """The host reaches a port that is not published at the container's own address."""
    routes = read_text(Path(f"/proc/{pid}/net/fib_trie"))
    own = re.findall(r"-- ([\d.]+)\n\s+/32 host LOCAL", routes)
    return next((address for address in own if not address.startswith("127.")), "")


def _lack_inside(pids: set[int], port: int) -> str | None:
    """Docker holds the host's port whatever the container does, so look at its own sockets."""
    if not port:
        return None if pids else "started"
    paths = (
        Path(f"/proc/{pid}/net/{name}") for pid in sorted(pids)[:1] for name in ("tcp", "tcp6")
    )
    tables = map(read_text, paths)
    found = re.findall(rf"(?m)^ *\d+: (\w+):{port:04X} \S+ 0A ", "".join(tables))
    if found and all(re.fullmatch(_LOOPBACK, address) for address in found):
        return f"listened on port {port} at 0.0.0.0, as it must inside a container"
    return None if found else f"listened on port {port}"


def listening_address(port: int, pids: set[int] | None) -> str | None:
    """Find where to reach one of `pids` on a port. Another program's answer must not count."""
    for line in sockets("--listening", f"sport = :{port}").splitlines():
        if pids is None or pids.intersection(map(int, re.findall(r"pid=(\d+),", line))):
            address = line.split()[3].rpartition(":")[0].partition("%")[0].strip("[]")
            return _ANY_ADDRESS.get(address, address)
    return None
