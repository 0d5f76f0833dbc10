"""Read a host's ConnectX-7 ports, and the addresses that it already has."""

import json
import re
from ipaddress import IPv4Interface, IPv4Network

from sparkform.agent.paths import NETPLAN_FILE
from sparkform.agent.protocol import Data, Query
from sparkform.agent.system import read_text, run

# Each QSFP port shows as two interfaces, on separate PCIe links that carry half its speed each.
PORTS = ("enp1s0f0np0", "enP2p1s0f0np0"), ("enp1s0f1np1", "enP2p1s0f1np1")
Addresses = tuple[IPv4Interface, ...]


class Interface(Data):
    has_carrier: bool = False
    mtu: int = 0
    addresses: Addresses = ()


class Wiring(Data):
    interfaces: dict[str, Interface]
    routes: list[tuple[IPv4Network, str]]
    # sparkform's own file, and the other file that names each interface.
    netplan: str
    claims: dict[str, str]

    def twins(self, port: int) -> list[Interface]:
        return [self.interfaces.get(name, Interface()) for name in PORTS[port]]

    @property
    def cabled(self) -> list[int]:
        return [port for port in (0, 1) if any(twin.has_carrier for twin in self.twins(port))]

    def held(self, port: int) -> Addresses:
        return tuple(address for twin in self.twins(port) for address in twin.addresses)

    def claimant(self, port: int) -> str | None:
        return next((self.claims[name] for name in PORTS[port] if name in self.claims), None)

    def is_own(self, address: IPv4Interface) -> bool:
        return f"- {address}\n" in self.netplan

    @property
    def reachable_addresses(self) -> list[IPv4Interface]:
        return [
            a for found in self.interfaces.values() if found.has_carrier for a in found.addresses
        ]


class ReadWiring(Query[Wiring]):
    # Routes and other netplan files serve only to find what conflicts with a link.
    has_links: bool
    # Only root may read netplan's files.
    is_root: bool = True

    def run(self) -> Wiring:
        routes = json.loads(run("ip", "-json", "-4", "route").stdout) if self.has_links else []
        others = set(NETPLAN_FILE.parent.glob("*.yaml")) - {NETPLAN_FILE}
        mention = rf"(?m)^[^#\n]*\b({'|'.join(name for port in PORTS for name in port)})\b"
        return Wiring(
            interfaces=parse_interfaces(run("ip", "-json", "address").stdout),
            routes=[
                (IPv4Network(route["dst"]), route.get("dev", "a route"))
                for route in routes
                if route["dst"] != "default"
            ],
            netplan=read_text(NETPLAN_FILE) if self.is_root else "",
            # Names only: other netplan files hold Wi-Fi passwords.
            claims={
                name: str(path)
                for path in (sorted(others) if self.has_links and self.is_root else ())
                for name in re.findall(mention, read_text(path))
            },
        )


def parse_interfaces(listing: str) -> dict[str, Interface]:
    found = {}
    for entry in json.loads(listing):
        own = (a for a in entry.get("addr_info", ()) if a.get("family") == "inet")
        usable = (IPv4Interface((a["local"], a["prefixlen"])) for a in own)
        routable = tuple(a for a in usable if not a.is_loopback and not a.is_link_local)
        found[entry["ifname"]] = Interface("LOWER_UP" in entry["flags"], entry["mtu"], routable)
    return found
