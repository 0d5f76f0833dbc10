"""Read a host's gateway: what is on record, what runs, and how other gateways can reach it."""

import json
import os
import re
import ssl
from dataclasses import field
from ipaddress import IPv4Interface
from pathlib import Path

from sparkform.agent.network import request
from sparkform.agent.paths import APP_BRIDGE, UNITS
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import has_equal_copies
from sparkform.agent.system import read_text, run
from sparkform.agent.systemd import process_states, shows_up
from sparkform.resources.gateway.host import haproxy
from sparkform.resources.gateway.records import IDENTITY, RECORD, Routing, stored_routing

# The programs that systemd starts when HAProxy connects to their sockets. The first holds requests.
SOCKETS = {name: f"sparkform.{name}.socket" for name in ("door", "reader", "metrics")}
SERVICES = {name: f"sparkform.{name}.service" for name in SOCKETS}
QUEUE_UNITS = *SOCKETS.values(), *SERVICES.values()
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
    queue_units: dict[str, str] = field(default_factory=dict)
    has_queue: bool = False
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
        running = re.search(r"(?m)^description: (\w+)", haproxy.command("show info"))
        listing, servers = run("ip", "-json", "address").stdout, haproxy.servers().items()
        routing = stored_routing()
        tls = read_text(Path(routing.tls)) if routing and routing.tls and not os.geteuid() else ""
        return GatewayFacts(
            routing=routing,
            chain=chain_and_key(tls)[0],
            is_whole=has_equal_copies(RECORD),
            running=running and running[1],
            certificate=certificate[0] if certificate else "",
            queue_units={name: read_text(UNITS / name) for name in QUEUE_UNITS},
            has_queue=all(map(shows_up, process_states(*SOCKETS.values()).values())),
            addresses=outward_addresses(listing, run("ip", "-json", "-4", "route").stdout),
            interfaces={
                entry["ifname"]: next((a["local"] for a in entry.get("addr_info", ())), "")
                for entry in json.loads(listing)
            },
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


def outward_addresses(listing: str, routes: str) -> list[IPv4Interface]:
    default = [route.get("dev") for route in json.loads(routes) if route["dst"] == "default"][:1]
    live = (e for e in json.loads(listing) if "LOWER_UP" in e["flags"])
    outward = (e for e in live if e["ifname"] in default or not e["ifname"].startswith(_INWARD))
    return [
        IPv4Interface((address["local"], address["prefixlen"]))
        for entry in sorted(outward, key=lambda entry: entry["ifname"] not in default)
        for address in entry.get("addr_info", ())
        if (address.get("family"), address.get("scope")) == ("inet", "global")
    ]
