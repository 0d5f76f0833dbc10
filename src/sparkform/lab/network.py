"""A lab's wiring. The bridges have a namespace of their own, clear of the machine's firewall."""

import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from ipaddress import IPv4Network
from pathlib import Path

from sparkform.lab.cache import locked
from sparkform.lab.errors import LabError
from sparkform.lab.programs import run

Port = tuple[str, int]

MANAGEMENT = "enP7s7"
TWINS = (("enp1s0f0np0", "enP2p1s0f0np0"), ("enp1s0f1np1", "enP2p1s0f1np1"))

_RACK = "rack"
_FABRIC_MTU = 9216
_POOLS = (IPv4Network("10.213.0.0/16"), IPv4Network("198.18.0.0/16"))


def free_subnet(routed: Iterable[str]) -> IPv4Network:
    """The first of the lab's /24s that overlaps none of a machine's routes."""
    taken = [IPv4Network(route) for route in routed if route != "default"]
    # A VPN claims the whole internet as two halves; they are default routes in all but name.
    taken = [route for route in taken if route.prefixlen > 1]
    for pool in _POOLS:
        for subnet in pool.subnets(new_prefix=24):
            if not any(subnet.overlaps(route) for route in taken):
                return subnet
    raise LabError(
        f"This machine has routes to all of {' and '.join(map(str, _POOLS))}, where labs take "
        "their addresses. Disconnect the network or VPN that uses them."
    )


def subnet_with_uplink(rack: str, label: str) -> IPv4Network:
    """Join this machine to a namespace's `management` bridge, at a free subnet's first address."""
    with locked(Path("/var/lib")):  # Or two labs could choose one subnet.
        routes = json.loads(run("ip", "-json", "-4", "route", "show", "table", "all"))
        subnet = free_subnet(route["dst"] for route in routes)
        uplink = f"sparklab{subnet[0].packed[:3].hex()}"
        run("ip", "link", "add", uplink, "type", "veth", "peer", "uplink", "netns", rack)
        run("ip", "link", "set", uplink, "alias", label, "addrgenmode", "none")
        # Not even a host that gives itself a default route gets past this machine.
        Path(f"/proc/sys/net/ipv4/conf/{uplink}/forwarding").write_text("0")
        run("ip", "address", "add", f"{subnet[1]}/24", "dev", uplink)
        run("ip", "link", "set", uplink, "up")
    _ip(rack, "link set uplink addrgenmode none master management up")
    return subnet


class Network:
    def __init__(self, label: str) -> None:
        self._lock = threading.Lock()
        self._numbers: dict[str, int] = {}
        self._plugged: set[str] = set()
        self._bridge_of: dict[Port, str] = {}
        run("ip", "netns", "add", _RACK)
        _ip(_RACK, "link add management type bridge", "link set management addrgenmode none up")
        self._subnet = subnet_with_uplink(_RACK, label)
        self.gateway = str(self._subnet[1])

    def address(self, host: str) -> str:
        return str(self._subnet[self._number(host)])

    def plug(self, host: str) -> Path:
        """Give a host a new network namespace, wired as its cables say, and return its path."""
        number = self._number(host)
        interfaces = [MANAGEMENT, *TWINS[0], *TWINS[1]]
        with self._lock:
            run("ip", "netns", "add", host)
            _ip(
                _RACK,
                # Addresses that survive a reboot keep the neighbours' ARP caches true.
                *(
                    f"link add {self._far_end(host, name)} group {number} type veth peer {name} "
                    f"address 02:4c:41:42:{number:02x}:{index:02x} netns {host}"
                    for index, name in enumerate(interfaces)
                ),
                f"link set group {number} addrgenmode none mtu {_FABRIC_MTU}",
                f"link set {self._far_end(host, MANAGEMENT)} master management up",
                *self._connect(port for port in self._bridge_of if port[0] == host),
            )
            self._plugged.add(host)
        _ip(
            host,
            f"address add {self.address(host)}/24 dev {MANAGEMENT}",
            *(f"link set {name} up" for name in ["lo", *interfaces]),
        )
        return Path("/run/netns", host)

    def unplug(self, host: str) -> None:
        with self._lock:
            if host in self._plugged:
                self._plugged.remove(host)
                _ip(_RACK, f"link delete group {self._number(host)}")
                run("ip", "netns", "delete", host)

    def cable(self, ports: Sequence[Port]) -> None:
        with self._lock:
            for host, port in ports:
                if (host, port) in self._bridge_of:
                    raise LabError(f"Port {port} of {host} has a cable. Call uncable() first.")
            bridge = f"fabric{len(self._bridge_of)}"
            self._bridge_of.update(dict.fromkeys(ports, bridge))
            _ip(
                _RACK,
                f"link add {bridge} mtu {_FABRIC_MTU} type bridge",
                f"link set {bridge} addrgenmode none up",
                *self._connect(port for port in ports if port[0] in self._plugged),
            )

    def uncable(self) -> None:
        with self._lock:
            _ip(
                _RACK,
                *(
                    f"link set {self._far_end(host, twin)} down"
                    for host, port in self._bridge_of
                    for twin in TWINS[port]
                    if host in self._plugged
                ),
                *(f"link delete {bridge}" for bridge in set(self._bridge_of.values())),
            )
            self._bridge_of.clear()

    def _connect(self, ports: Iterable[Port]) -> Iterator[str]:
        # A veth has carrier exactly while its far end is up.
        for host, port in ports:
            bridge = self._bridge_of[host, port]
            for twin in TWINS[port]:
                yield f"link set {self._far_end(host, twin)} master {bridge} up"

    def _far_end(self, host: str, interface: str) -> str:
        return f"{self._number(host)}{interface}"

    def _number(self, host: str) -> int:
        return self._numbers.setdefault(host, 10 + len(self._numbers))


def _ip(namespace: str, *commands: str) -> None:
    run("ip", "-netns", namespace, "-batch", "-", input="".join(f"{line}\n" for line in commands))
