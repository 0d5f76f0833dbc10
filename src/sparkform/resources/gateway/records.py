"""What a host's gateway routes. It holds no secret, only the files of some."""

import json
from hashlib import sha256

from sparkform.agent.paths import SECRETS, STATE
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import read_state

RECORD = STATE / "gateway.json"
SECRET_FOLDER = SECRETS / "gateway"
# The key and certificate by which other gateways know this one.
IDENTITY = SECRET_FOLDER / "identity.pem"


class Peer(Data):
    address: str
    port: int
    certificate: str
    aliases: list[str]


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

    @property
    def aliases(self) -> list[str]:
        return sorted({*self.services, *(a for peer in self.peers.values() for a in peer.aliases)})

    @property
    def digest(self) -> str:
        return sha256(json.dumps(encode(self), sort_keys=True).encode()).hexdigest()[:16]


def stored_routing() -> Routing | None:
    return read_state(Routing, RECORD)


class _Configuration(Data):
    text: str = ""


def stored_text() -> str:
    """Give the configuration that HAProxy last took. An earlier release stored none."""
    return (read_state(_Configuration, RECORD) or _Configuration()).text
