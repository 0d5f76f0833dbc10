"""The units of a gateway, and the routes that it should have."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from sparkform.agent.paths import COMMAND, GATEWAY, GATEWAY_UNIT, SCRATCH
from sparkform.agent.unit_text import Parts, Settings, command, unit_file
from sparkform.engines.claim import Claim
from sparkform.fleet.certificates import (
    certificate_and_key,
    chain_of,
    declared_expiry,
    have_one_key,
)
from sparkform.fleet.node import Node
from sparkform.fleet.workload import Workload
from sparkform.resources.gateway.facts import SERVICES, SOCKETS, GatewayFacts
from sparkform.resources.gateway.host import reader
from sparkform.resources.gateway.host.config import wording_of
from sparkform.resources.gateway.host.process import CONFIG, PROGRAM
from sparkform.resources.gateway.host.syntax import USER
from sparkform.resources.gateway.records import SECRET_FOLDER, Peer, Routing, Served
from sparkform.resources.machine.links.desired import addresses_of_peer
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.traffic import DRAIN_SECONDS
from sparkform.resources.units.records import Version, kept_versions
from sparkform.resources.units.secret_files import SecretFiles, Slot
from sparkform.resources.workloads.kind import new_version
from sparkform.spec import Gateway
from sparkform.spec.gateway import GATEWAY_MEMORY, Tls
from sparkform.spec.key import digest_of
from sparkform.spec.problems import Invalid, KeyPath

NAME = "gateway"
_SANDBOX: Settings = [
    ("NoNewPrivileges", "yes"),
    ("PrivateDevices", "yes"),
    ("ProtectHome", "yes"),
    ("ProtectSystem", "strict"),
]
_SETTINGS: Settings = [
    # This signal lets requests in flight finish.
    ("KillSignal", "SIGUSR1"),
    ("KillMode", "mixed"),
    ("SuccessExitStatus", 143),
    ("MemoryMax", GATEWAY_MEMORY - reader.MEMORY),
    ("MemorySwapMax", 0),
    # Ending it would free little, and cut every model off.
    ("OOMScoreAdjust", 0),
    ("LimitCORE", 0),
    # Each reload and each swap would fill its log with these.
    (
        "LogFilterPatterns",
        "~^.NOTICE.|Proxy .+ stopped|Former worker|(serve|ready|share|peer)_[0-9A-F]{16}",
    ),
    # Requests are counted from its log.
    ("LogRateLimitBurst", 100_000),
    *_SANDBOX,
    ("ReadWritePaths", f"-{GATEWAY}"),
]
_OF_PROGRAMS: dict[str, Settings] = {
    # It reads what clients send, so it may do nothing else.
    "reader": [
        ("User", USER),
        ("MemoryMax", reader.MEMORY),
        ("MemorySwapMax", 0),
        ("LimitNOFILE", 16384),
        ("LimitCORE", 0),
        ("TasksMax", 4096),
        ("RestrictAddressFamilies", "AF_UNIX"),
        *_SANDBOX,
        ("ReadWritePaths", SCRATCH),
    ],
    # Scrapes would fill the journal with its starts.
    "metrics": [("LogLevelMax", "notice")],
}


class GatewayHost(NamedTuple):
    """What a run has read of a host with a gateway."""

    gateway: GatewayFacts
    units: UnitFacts
    capacity: int


@dataclass(frozen=True)
class HostedGateway(Workload):
    kind, is_essential, path = NAME, True, "/v1"
    node: Node
    name: str = NAME

    @property
    def spec(self) -> Gateway:
        return self.node.fleet.gateways[self.node.name]

    @property
    def at(self) -> KeyPath:
        return "hosts", self.node.name, NAME

    @property
    def label(self) -> str:
        return "the gateway"

    @property
    def unit(self) -> str:
        return GATEWAY_UNIT

    @property
    def packages(self) -> list[str]:
        return ["haproxy", "openssl"]

    @property
    def ports(self) -> list[int]:
        has_peers = len(self.node.fleet.gateways) > 1
        return [self.port, self.spec.hop_port] if has_peers else [self.port]

    def claim(self, total: int) -> Claim:
        return Claim(declared=GATEWAY_MEMORY)

    def journals(self) -> list[tuple[str, str]]:
        return [(self.node.name, unit) for unit in (self.unit, *SERVICES.values())]


def version_of(gateway: HostedGateway) -> Version:
    """Its routes are not in it, since a change of those is a reload."""
    parts = Parts([PROGRAM, "-W", "-f", str(CONFIG)], [*COMMAND, NAME, "started"], _SETTINGS)
    parts.gate, parts.after_gate = ["--out-of-turn"], [[*COMMAND, NAME, "starting"]]
    parts.needs, parts.stop_seconds = list(SOCKETS.values()), DRAIN_SECONDS
    version = new_version(gateway, GATEWAY_MEMORY, "0", parts)
    return replace(version, settings={"port": str(gateway.port)})


def socket_units() -> dict[str, str]:
    units = {}
    for name in SOCKETS:
        heading = [("Description", f"sparkform: the gateway's {name}")]
        listening: Settings = [("ListenStream", GATEWAY / name), ("SocketGroup", USER)]
        listening += [("SocketMode", "0660"), ("TriggerLimitIntervalSec", 0)]
        running = [("ExecStart", command([*COMMAND, name])), *_OF_PROGRAMS.get(name, ())]
        units[SOCKETS[name]] = unit_file({"Unit": heading, "Socket": listening})
        units[SERVICES[name]] = unit_file(
            {"Unit": [*heading, ("StartLimitIntervalSec", 0)], "Service": running}
        )
    return units


def routing_of(
    node: Node, gateway: Gateway, seen: Mapping[str, GatewayHost]
) -> tuple[Routing, SecretFiles]:
    """Routes to a host that was not `seen` stay as they are. Raises Invalid for an unset secret."""
    own, files = seen[node.name], SecretFiles()
    earlier = own.gateway.routing
    keys, tls = {}, None
    for name, secret in gateway.named_keys.items():
        # The host only has to know a key when it is shown one.
        digest = (hashed := digest_of(secret)) and f"{hashed.upper()}\n"
        in_use, at = earlier.keys.get(name, "") if earlier else "", (NAME, "keys", name)
        slot = Slot(SECRET_FOLDER.name, f"key-{name.encode().hex()}", in_use, at)
        keys[name] = files.choose(slot, secret, digest, own.units)
    if gateway.tls:
        slot = Slot(
            SECRET_FOLDER.name, "tls", (earlier and earlier.tls) or "", (NAME, "tls", "key")
        )
        tls = files.choose(slot, gateway.tls.key, _pem(gateway.tls, own.gateway), own.units)
    peers = {}
    for name in node.fleet.gateways:
        if name != node.name and name in seen:
            if peer := _peer(node, own, name, seen[name]):
                peers[name] = peer
        elif earlier and name in earlier.peers:
            peers[name] = earlier.peers[name]
    routing = Routing(
        host=node.name,
        port=gateway.port,
        listen=gateway.listen,
        services=_services(node, own.units),
        peers=peers,
        keys=keys,
        tls=tls,
        capacity=own.capacity,
        certificate=own.gateway.certificate,
        served=_served(node),
        origins=list(gateway.allowed_origins),
        max_body=gateway.max_body,
    )
    return replace(routing, wording=wording_of(routing)), files


def _peer(node: Node, own: GatewayHost, name: str, theirs: GatewayHost) -> Peer | None:
    """Give None for one that has no address to be reached at."""
    addresses = addresses_of_peer(node, own.gateway.addresses, name, theirs.gateway.addresses)
    if not addresses:
        return None
    services, served = _services(node.peer(name), theirs.units), _served(node.peer(name))
    return Peer(
        address=addresses[0],
        port=node.fleet.gateways[name].hop_port,
        certificate=theirs.gateway.certificate,
        aliases=list(services),
        served={alias: Served(one.names, one.task, one.context) for alias, one in served.items()},
        services=list(services.values()),
    )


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
    services = {v.called: v.service for v in kept_versions(found.records) if v.takes_requests}
    services |= {one.alias: one.name for one in node.workloads if one.takes_requests}
    return dict(sorted(services.items()))


def _served(node: Node) -> dict[str, Served]:
    served = {}
    for member in (member for member in node.members if member.takes_requests):
        service, engine = member.service, member.engine
        context = engine.longest_request(service, member.head_spec, node.lock)
        slots = engine.requests_at_once(service, member.head_spec, node.lock)
        task = "other" if service.health and service.task == "chat" else service.task
        names = list(service.further_names)
        served[member.alias] = Served(names, task, context, slots, service.health)
    return served
