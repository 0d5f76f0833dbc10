"""Read a host's ConnectX-7 ports, and the addresses that it already has."""

import re
import tempfile
from collections.abc import Collection, Mapping
from ipaddress import IPv4Interface, IPv4Network
from pathlib import Path

from sparkform.agent.network import Device, devices, ipv4_routes
from sparkform.agent.paths import NETPLAN_FILE
from sparkform.agent.protocol import Data, Query
from sparkform.agent.system import read_text, run

# Each QSFP port shows as two interfaces, on separate PCIe links that carry half its speed each.
PORTS = ("enp1s0f0np0", "enP2p1s0f0np0"), ("enp1s0f1np1", "enP2p1s0f1np1")
Addresses = tuple[IPv4Interface, ...]
# Of two files with one name, netplan reads the one in the later folder.
_NETPLAN_FOLDERS = Path("/lib/netplan"), NETPLAN_FILE.parent, Path("/run/netplan")
_GENERATOR = "/usr/libexec/netplan/generate"
_MENTION = rf"(?m)^[^#\n]*\b({'|'.join(name for port in PORTS for name in port)})\b(:?)"
# Starts the name of the file in which Ubuntu's NetworkManager saves a profile.
_SAVED = "90-NM-"
# A profile that gives its port an address, or hands it to a bond or a bridge.
_IN_USE = r'(?m)^ *- "?[\d.]+/\d|ipv4\.address1|connection\.(master|controller)|"shared"'
_DORMANT = r'connection\.autoconnect: "?false'


class Interface(Data):
    has_carrier: bool = False
    mtu: int = 0
    addresses: Addresses = ()
    has_lease: bool = False


class Wiring(Data):
    interfaces: dict[str, Interface]
    routes: list[tuple[IPv4Network, str]]
    # sparkform's own file, and the other file that names each interface.
    netplan: str
    claims: dict[str, str]
    has_network_manager: bool = False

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
        return f"- {address}\n" in self.netplan.replace('"', "")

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
        routes = ipv4_routes() if self.has_links else []
        interfaces = {device.name: _interface(device) for device in devices()}
        others = _other_files() if self.has_links and self.is_root else {}
        return Wiring(
            interfaces=interfaces,
            routes=[
                (IPv4Network(route["dst"]), route.get("dev", "a route"))
                for route in routes
                if route["dst"] != "default"
            ],
            netplan=read_text(NETPLAN_FILE) if self.is_root else "",
            # Names only: other netplan files hold Wi-Fi passwords.
            claims=claims_in(others, [name for name in interfaces if interfaces[name].has_lease]),
            has_network_manager=any(
                re.search(r"(?m)^[^#\n]*renderer: *.?NetworkManager", text)
                for path, text in others.items()
                if not path.name.startswith(_SAVED)
            ),
        )


class Rejection(Data):
    cause: str
    file: str | None


class TryNetplan(Query[Rejection | None]):
    """Have netplan judge the host's other files. A boot skips a bad one, but a change cannot."""

    def run(self) -> Rejection | None:
        with tempfile.TemporaryDirectory(dir="/run") as root:
            for path in _other_files():
                (copy := Path(f"{root}{path}")).parent.mkdir(parents=True, exist_ok=True)
                copy.symlink_to(path)
            done = run(_GENERATOR, "--root-dir", root, check=False)
        # With 127 it is not there, and so has judged nothing.
        is_rejected = done.returncode not in (0, 127)
        return parse_rejection(done.stdout.replace(root, "")) if is_rejected else None


def parse_rejection(output: str) -> Rejection:
    """Leave out the line that netplan quotes, which may hold a Wi-Fi password."""
    said = (line for line in output.splitlines() if line.strip() and "WARNING" not in line)
    cause = next(said, "it gave no reason")
    file = re.match(r"/.+?\.yaml", cause)
    return Rejection(cause, file[0] if file else None)


def claims_in(files: Mapping[Path, str], leased: Collection[str]) -> dict[str, str]:
    """Give the file that has a use for each ConnectX interface.

    netplan merges nothing into a saved profile, so one that only waits for DHCP can be outranked.
    """
    claims = {}
    for path, text in files.items():
        is_used = re.search(_IN_USE, text) and not re.search(_DORMANT, text)
        for name, is_key in re.findall(_MENTION, text):
            if not path.name.startswith(_SAVED) or is_key or is_used or name in leased:
                claims[name] = str(path)
    return claims


def _other_files() -> dict[Path, str]:
    paths = {path.name: path for folder in _NETPLAN_FOLDERS for path in folder.glob("*.yaml")}
    return {
        paths[name]: read_text(paths[name]) for name in sorted(paths.keys() - {NETPLAN_FILE.name})
    }


def _interface(device: Device) -> Interface:
    own = [a.value for a in device.addresses if isinstance(a.value, IPv4Interface)]
    routable = tuple(a for a in own if not a.is_loopback and not a.is_link_local)
    has_lease = any(a.is_leased for a in device.addresses if a.value in own)
    return Interface(device.has_carrier, device.mtu, routable, has_lease)
