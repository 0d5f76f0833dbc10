"""Try connections, and read which firewall a host has."""

import json
import re
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sparkform.agent.network import has_address, sockets
from sparkform.agent.protocol import Data, Query
from sparkform.agent.system import read_text, run
from sparkform.resources.machine.links.host.netplan import SMALL_PACKET, Proof, answers_ping

# Time for a lost first packet to be sent twice more.
KNOCK_SECONDS = 3.5
OPEN, REFUSED, SILENT, NOT_TRIED = "open", "refused", "silent", "not tried"
UFW, FIREWALLD, IPTABLES, NFTABLES = "ufw", "firewalld", "iptables", "nftables"


class Firewall(Data):
    # The program that keeps its rules. None if none was found, as a user who is not root may.
    kind: str | None
    # For nftables: the family, table and name of each chain that filters what comes in.
    chains: list[str]
    # Each as ADDRESS:PORT.
    listeners: set[str]


class ReadFirewall(Query[Firewall]):
    def run(self) -> Firewall:
        listed = run("nft", "--json", "list", "ruleset", check=False)
        chains = [] if listed.returncode else input_chains(listed.stdout)
        signs = {
            UFW: re.search(r"(?mi)^ENABLED=.?yes", read_text(Path("/etc/ufw/ufw.conf"))),
            FIREWALLD: not run("systemctl", "is-active", "firewalld", check=False).returncode,
            NFTABLES: set(chains) - {"ip filter INPUT"},
            IPTABLES: re.search(
                r"(?m)^(-A|-P INPUT DROP)", run("iptables", "-S", "INPUT", check=False).stdout
            ),
        }
        listeners = {line.split()[3] for line in sockets("--listening").splitlines()}
        return Firewall(next((kind for kind in signs if signs[kind]), None), chains, listeners)


class Connection(Data):
    """A connection over a link, which a group needs."""

    source: str
    address: str
    port: int


class TryConnections(Query[list[str]]):
    """Give each one's outcome. One over a link that is not up is not tried."""

    connections: list[Connection]

    def run(self) -> list[str]:
        if not self.connections:
            return []
        with ThreadPoolExecutor(len(self.connections)) as threads:
            return list(threads.map(_outcome, self.connections))


def knock(address: str, port: int, source: str = "") -> str:
    """Try to connect. From Linux the server never notices, though it takes one client at a time."""
    with socket.socket() as trial:
        trial.settimeout(KNOCK_SECONDS)
        # The handshake's last packet is held back, and a reset goes in its place.
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if hasattr(socket, "TCP_QUICKACK"):
            trial.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
        try:
            trial.bind((source, 0))
            trial.connect((address, port))
        except ConnectionRefusedError:
            return REFUSED
        except OSError:
            return SILENT
    return OPEN


def input_chains(listing: str) -> list[str]:
    """Find those with a rule or a policy that could stop IPv4. Warnings may precede the JSON."""
    entries = json.JSONDecoder().raw_decode(listing, listing.index("{"))[0]["nftables"]
    rules = (entry["rule"] for entry in entries if "rule" in entry)
    filled = {f"{rule['family']} {rule['table']} {rule['chain']}" for rule in rules}
    return [
        name
        for chain in (entry["chain"] for entry in entries if "chain" in entry)
        if chain.get("hook") == "input" and chain["family"] in ("ip", "inet")
        if (name := f"{chain['family']} {chain['table']} {chain['name']}") in filled
        or chain.get("policy") == "drop"
    ]


def _outcome(connection: Connection) -> str:
    if not has_address(connection.source):
        return NOT_TRIED
    if not answers_ping(Proof(connection.source, SMALL_PACKET, [connection.address])):
        return NOT_TRIED
    return knock(connection.address, connection.port, connection.source)
