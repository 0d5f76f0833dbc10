"""Read a host's gateway: what is on record, what runs, and how other gateways can reach it."""

import os
import re
import ssl
from dataclasses import field
from ipaddress import IPv4Interface
from pathlib import Path

from sparkform.agent.network import Device, devices, ipv4_routes, request
from sparkform.agent.paths import APP_BRIDGE, UNITS
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import has_equal_copies
from sparkform.agent.system import Json, read_text
from sparkform.agent.systemd import process_states, shows_up
from sparkform.resources.gateway.host import haproxy
from sparkform.resources.gateway.records import IDENTITY, RECORD, Routing, stored_routing

# The programs that systemd starts when HAProxy connects to their sockets. The first holds requests.
SOCKETS = {name: f"sparkform.{name}.socket" for name in ("door", "reader", "metrics")}
SERVICES = {name: f"sparkform.{name}.service" for name in SOCKETS}
SOCKET_UNITS = *SOCKETS.values(), *SERVICES.values()
OWN_SECRETS = "key-*.[0-9]*", "tls.[0-9]*"
# Every host has these, with addresses that lead nowhere else.
_INWARD = "lo", "docker", "br-", "veth", "virbr", "cni", APP_BRIDGE


class GatewayFacts(Data):
    routing: Routing | None = None
    # Whether both copies of its record are there.
    is_whole: bool = True
    # The digest of the routes that HAProxy has, if it answers.
    running: str | None = None
    certificate: str = ""
    socket_units: dict[str, str] = field(default_factory=dict)
    has_sockets: bool = False
    # That of its default route comes first.
    addresses: list[IPv4Interface] = field(default_factory=list)
    # The first address of each, if it has one.
    interfaces: dict[str, str] = field(default_factory=dict)
    # Of each of HAProxy's servers that is down, why.
    down: dict[str, str] = field(default_factory=dict)
    # The owner's certificates, without their key.
    chain: str = ""


class ReadGateway(Query[GatewayFacts]):
    def run(self) -> GatewayFacts:
        # Only root may read the file, which holds the key too.
        identity = read_text(IDENTITY) if os.geteuid() == 0 else ""
        certificate = re.match(
            r"(?s)-----BEGIN CERT.*?CATE-----\n.*?CATE-----\n(?=.*END PRIV)", identity
        )
        found, servers = devices(), haproxy.servers().items()
        routing = stored_routing()
        tls = read_text(Path(routing.tls)) if routing and routing.tls and not os.geteuid() else ""
        return GatewayFacts(
            routing=routing,
            chain=chain_and_key(tls)[0],
            is_whole=has_equal_copies(RECORD),
            running=haproxy.worker().get("description"),
            certificate=certificate[0] if certificate else "",
            socket_units={name: read_text(UNITS / name) for name in SOCKET_UNITS},
            has_sockets=all(map(shows_up, process_states(*SOCKETS.values()).values())),
            addresses=outward_addresses(found, ipv4_routes()),
            interfaces={d.name: str(d.addresses[0].value.ip) if d.addresses else "" for d in found},
            down={name: row["check_desc"] for name, row in servers if row["status"] == "DOWN"},
        )


def chain_and_key(pem: str) -> tuple[str, str]:
    """Divide the file that HAProxy is given."""
    chain, heading, rest = pem.partition("-----BEGIN PRIVATE KEY-----")
    return (chain, heading + rest) if heading else ("", "")


class ReadServedCertificate(Query[str]):
    port: int

    def run(self) -> str:
        return ssl.get_server_certificate(("127.0.0.1", self.port), timeout=20)


class AskGateway(Query[tuple[int, str]]):
    """Give the status and text of its reply to a GET; status 0 if there was none."""

    port: int
    has_tls: bool
    path: str
    key: str | None = field(default=None, repr=False)

    def run(self) -> tuple[int, str]:
        return request(self.port, self.path, key=self.key, timeout=20, has_tls=self.has_tls)


def outward_addresses(found: list[Device], routes: list[Json]) -> list[IPv4Interface]:
    default = next((route.get("dev") for route in routes if route["dst"] == "default"), None)
    outward = (d for d in found if d.name == default or not d.name.startswith(_INWARD))
    return [
        address.value
        for device in sorted(outward, key=lambda device: device.name != default)
        for address in device.addresses
        if device.has_carrier and address.is_global and isinstance(address.value, IPv4Interface)
    ]
