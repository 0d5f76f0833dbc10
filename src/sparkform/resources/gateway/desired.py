"""The units of a gateway, and the routes that it should have."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from ipaddress import IPv4Interface
from typing import NamedTuple

from sparkform.agent.haproxy import CLAIM
from sparkform.agent.paths import COMMAND, GATEWAY, GATEWAY_UNIT
from sparkform.agent.protocol import VERSION
from sparkform.agent.unit_text import Parts, Settings, command, unit_file
from sparkform.fleet.certificates import (
    certificate_and_key,
    chain_of,
    declared_expiry,
    have_one_key,
)
from sparkform.fleet.node import Node
from sparkform.resources.gateway.facts import DOOR_SERVICE, DOOR_SOCKET, GatewayFacts
from sparkform.resources.gateway.host.config import DOOR, USER, wording_of
from sparkform.resources.gateway.host.process import CONFIG, PROGRAM
from sparkform.resources.gateway.records import SECRET_FOLDER, Peer, Routing
from sparkform.resources.units.desired import unit_text
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.traffic import DRAIN_SECONDS
from sparkform.resources.units.records import Version
from sparkform.resources.units.secret_files import SecretFiles, Slot
from sparkform.spec import Gateway
from sparkform.spec.gateway import Tls
from sparkform.spec.problems import Invalid

NAME = "gateway"
_SETTINGS: Settings = [
    # This signal lets requests in flight finish.
    ("KillSignal", "SIGUSR1"),
    ("KillMode", "mixed"),
    ("SuccessExitStatus", 143),
    ("MemoryMax", CLAIM),
    ("MemorySwapMax", 0),
    # Ending it would free little, and cut every model off.
    ("OOMScoreAdjust", 0),
    ("LimitCORE", 0),
    # Each reload and each swap would fill its log with these.
    ("LogFilterPatterns", "~NOTICE.|Proxy .+ stopped|maintenance|Former worker"),
    ("NoNewPrivileges", "yes"),
    ("PrivateDevices", "yes"),
    ("ProtectHome", "yes"),
    ("ProtectSystem", "strict"),
    ("ReadWritePaths", f"-{GATEWAY}"),
]


class Seen(NamedTuple):
    """What a run has read of a host with a gateway."""

    gateway: GatewayFacts
    units: UnitFacts
    capacity: int


def version_of(gateway: Gateway) -> Version:
    """Its routes are not in it, since a change of those is a reload."""
    parts = Parts([PROGRAM, "-W", "-f", str(CONFIG)], [*COMMAND, NAME, "started"], _SETTINGS)
    parts.gate, parts.after_gate = ["--out-of-turn"], [[*COMMAND, NAME, "starting"]]
    parts.needs, parts.stop_seconds = [DOOR_SOCKET], DRAIN_SECONDS
    return Version(
        unit=GATEWAY_UNIT,
        text=unit_text(GATEWAY_UNIT, NAME, CLAIM, "0", parts),
        service=NAME,
        claim=CLAIM,
        port=gateway.port,
        rank="0",
        settings={"port": str(gateway.port)},
        worded_by=VERSION,
    )


def door_units() -> dict[str, str]:
    heading = [("Description", "sparkform: requests that wait for a model")]
    listening: Settings = [("ListenStream", DOOR), ("SocketGroup", USER), ("SocketMode", "0660")]
    return {
        DOOR_SOCKET: unit_file(
            {"Unit": heading, "Socket": [*listening, ("TriggerLimitIntervalSec", 0)]}
        ),
        DOOR_SERVICE: unit_file(
            {
                "Unit": [*heading, ("StartLimitIntervalSec", 0)],
                "Service": [("ExecStart", command([*COMMAND, "door"]))],
            }
        ),
    }


def routing_of(
    node: Node, gateway: Gateway, seen: Mapping[str, Seen]
) -> tuple[Routing, SecretFiles]:
    """Routes to a host that was not `seen` stay as they are. Raises Invalid for an unset secret."""
    own, files = seen[node.name], SecretFiles()
    earlier = own.gateway.routing
    keys, tls = {}, None
    for name, secret in gateway.named_keys.items():
        # The host only has to know a key when it is shown one.
        digest = (key := secret.reveal_token()) and f"{sha256(key.encode()).hexdigest().upper()}\n"
        in_use, at = earlier.keys.get(name, "") if earlier else "", (NAME, "keys", name)
        slot = Slot(SECRET_FOLDER.name, f"key-{name.encode().hex()}", in_use, at)
        keys[name] = files.choose(slot, secret, digest, own.units)
    if gateway.tls:
        slot = Slot(
            SECRET_FOLDER.name, "tls", (earlier and earlier.tls) or "", (NAME, "tls", "key")
        )
        tls = files.choose(slot, gateway.tls.key, _pem(gateway.tls, own.gateway), own.units)
    peers = {}
    for name, theirs in node.fleet.gateways.items():
        if name != node.name and (other := seen.get(name)):
            if address := _address(node.peer(name), node.name, own.gateway, other.gateway):
                aliases = sorted(_services(node.peer(name), other.units))
                peers[name] = Peer(address, theirs.hop_port, other.gateway.certificate, aliases)
        elif earlier and name in earlier.peers:
            peers[name] = earlier.peers[name]
    services = _services(node, own.units)
    place = node.name, gateway.port, gateway.listen
    routing = Routing(*place, services, peers, keys, tls, own.capacity, own.gateway.certificate)
    return replace(routing, wording=wording_of(routing)), files


def _pem(tls: Tls, found: GatewayFacts) -> str | None:
    """Give None to keep the host's. To a renewed certificate alone, the host adds its key."""
    chain, whole = chain_of(tls), certificate_and_key(tls)
    if chain == found.chain:
        return whole
    if (end := declared_expiry(tls)) and end.is_past:
        raise end.fault
    if whole or not found.chain:
        return whole
    if not have_one_key(chain, found.chain):
        cause = f"{tls.key} is not set, and {tls.certificate.written} is not for the host's key"
        raise Invalid(cause, "set it, and rerun", at=(NAME, "tls", "key"))
    return chain


def _services(node: Node, found: UnitFacts) -> dict[str, str]:
    """One that is leaving keeps its route for as long as the host has it."""
    kept = (record.current for record in found.records.values() if not record.parked)
    services = {one.called: one.service for one in kept if one and one.takes_requests}
    services |= {s.alias or name: name for name, s in node.spec.enabled_services.items()}
    return dict(sorted(services.items()))


def _address(peer: Node, asker: str, own: GatewayFacts, theirs: GatewayFacts) -> str | None:
    return peer.address_facing(asker) or nearest(theirs.addresses, own.addresses)


def nearest(theirs: Sequence[IPv4Interface], own: Sequence[IPv4Interface]) -> str | None:
    """Choose the first that is on a network of ours, or else the first."""
    others = [address for address in theirs if address not in own]
    near = (a for a in others if any(a.network == mine.network for mine in own))
    return next((str(address.ip) for address in (*near, *others)), None)
