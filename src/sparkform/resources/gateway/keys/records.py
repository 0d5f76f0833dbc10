"""What a host knows of the whole fleet's keys, so that a run can speak of hosts that it lacks."""

from dataclasses import field

from sparkform.agent.paths import STATE
from sparkform.agent.protocol import Data

# Only root may read it, since a short key could be guessed from its hash.
KEY_RECORD = STATE / "keys.json"
# A service's key has the service's name and this, which no gateway's key can have.
OF_SERVICE = "/api_key"
# Each is a key's name and its SHA-256.
Hashes = set[tuple[str, str]]


class HostKeys(Data):
    """What a host took when a run last saw it, and what that run was about to give it."""

    host: str
    address: str
    # Of its gateway, which keeps it at a new address.
    identity: str
    # The fleet's id and the inventory's name.
    origin: str
    keys: Hashes
    # By name, the variable or the file that each came from.
    sources: dict[str, str] = field(default_factory=dict)


class KeyRecord(Data):
    hosts: list[HostKeys] = field(default_factory=list)
    retired: set[str] = field(default_factory=set)
