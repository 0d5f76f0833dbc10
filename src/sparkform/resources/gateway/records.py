"""What a host's gateway routes. It holds no secret, only the files of some."""

import json
from dataclasses import field
from hashlib import sha256

from sparkform.agent.paths import SECRETS, STATE
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import read_state

RECORD = STATE / "gateway.json"
SECRET_FOLDER = SECRETS / "gateway"
# The key and certificate by which other gateways know this one.
IDENTITY = SECRET_FOLDER / "identity.pem"


class Served(Data):
    """What a gateway knows of one replica of a model."""

    # Beside its first.
    names: list[str] = field(default_factory=list)
    task: str = "chat"
    context: int | None = None
    # Only its own host knows these, so that a change of them reloads no other gateway.
    slots: int = 64
    health: str | None = None


class Peer(Data):
    address: str
    port: int
    certificate: str
    aliases: list[str]
    served: dict[str, Served] = field(default_factory=dict)
    # The names under which it has their metrics.
    services: list[str] = field(default_factory=list)


class Routing(Data):
    # As the fleet names it.
    host: str
    port: int
    listen: str
    # This host's own services, by alias.
    services: dict[str, str]
    peers: dict[str, Peer]
    # By name, the file that holds each key's SHA-256. With none, anyone may ask.
    keys: dict[str, str]
    # The file with the owner's certificate and key.
    tls: str | None
    # The memory that all of the host's units share.
    capacity: int
    # Its own, which HAProxy reads only when it reloads.
    certificate: str = ""
    # The hash of its configuration, which another sparkform may word differently.
    wording: str = ""
    # By alias. A service that is leaving may have no entry.
    served: dict[str, Served] = field(default_factory=dict)
    # The web origins that may call it. "*" is any.
    origins: list[str] = field(default_factory=list)
    max_body: int = 32 * 2**20

    @property
    def aliases(self) -> list[str]:
        return sorted({*self.services, *self.replicas})

    @property
    def replicas(self) -> dict[str, list[str]]:
        """Give the peers that have each alias."""
        found: dict[str, list[str]] = {}
        for name, peer in self.peers.items():
            for alias in peer.aliases:
                found.setdefault(alias, []).append(name)
        return found

    @property
    def names(self) -> dict[str, str]:
        """Give the alias that each of the models' names stands for."""
        further = {n: a for a in self.aliases for one in self.all_served(a) for n in one.names}
        # One that is leaving gives way to a model that has taken its name as a further one.
        return dict(sorted(({alias: alias for alias in self.aliases} | further).items()))

    def all_served(self, alias: str) -> list[Served]:
        hosts = self.served, *(peer.served for peer in self.peers.values())
        return [served[alias] for served in hosts if alias in served] or [Served()]

    @property
    def digest(self) -> str:
        return sha256(json.dumps(encode(self), sort_keys=True).encode()).hexdigest()[:16]


class ReaderSettings(Data):
    names: dict[str, str]
    # The aliases whose conversations must be told apart.
    replicated: set[str]
    max_body: int


def stored_routing() -> Routing | None:
    return read_state(Routing, RECORD)


class _Configuration(Data):
    text: str = ""


def stored_text() -> str:
    """Give the configuration that HAProxy last took. An earlier release stored none."""
    return (read_state(_Configuration, RECORD) or _Configuration()).text
