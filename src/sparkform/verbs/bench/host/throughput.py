"""What TCP carries over one interface of a link, by iperf3."""

import json
import socket
import time
from pathlib import Path

from sparkform.agent.network import sockets
from sparkform.agent.protocol import Request
from sparkform.agent.system import Failure, run, tail


class Listen(Request[int]):
    """Give the port on which `address` takes one test, from `peer` alone, within half a minute."""

    address: str
    peer: str

    def run(self) -> int:
        with socket.create_server((self.address, 0)) as free:
            port = int(free.getsockname()[1])
        limits = "DynamicUser=yes", "RuntimeMaxSec=30", "IPAddressDeny=any"
        options = (f"--property={one}" for one in (*limits, f"IPAddressAllow={self.peer}"))
        server = "iperf3", "--server", "--one-off", f"--bind={self.address}", f"--port={port}"
        run("systemd-run", "--collect", "--quiet", *options, *server)
        deadline = time.monotonic() + 20
        while not sockets("--listening", f"src {self.address}:{port}"):
            if time.monotonic() > deadline:
                raise Failure(f"iperf3 does not listen on {self.address}")
            time.sleep(0.05)
        return port


class Send(Request[tuple[float, float | None]]):
    """Give gigabits a second: what arrived, and what the interface says of itself."""

    address: str
    peer: str
    port: int
    interface: str

    def run(self) -> tuple[float, float | None]:
        ends = f"--client={self.peer}", f"--port={self.port}", f"--bind={self.address}"
        # One stream is bound by one core, well below the link's speed.
        load = "--parallel=8", "--time=2", "--zerocopy", "--connect-timeout=10000"
        said = run("iperf3", *ends, *load, "--json", check=False, timeout=40).stdout
        try:
            arrived = json.loads(said)["end"]["sum_received"]["bits_per_second"]
        except (ValueError, KeyError):
            raise Failure(f"no TCP from {self.address} to {self.peer}", tail(said, 3)) from None
        return arrived / 10**9, _reported_gigabits(self.interface)


def _reported_gigabits(interface: str) -> float | None:
    try:
        megabits = int(Path("/sys/class/net", interface, "speed").read_text())
    except (OSError, ValueError):
        return None
    return megabits / 1000 if megabits > 0 else None
