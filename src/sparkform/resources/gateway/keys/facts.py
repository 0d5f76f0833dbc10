"""Read the hashes of the keys that a host takes."""

from dataclasses import field
from hashlib import sha256
from pathlib import Path

from sparkform.agent.paths import API_KEY
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import has_equal_copies, host_record, read_state
from sparkform.agent.system import read_text
from sparkform.resources.gateway.keys.records import KEY_RECORD, OF_SERVICE, Hashes, KeyRecord
from sparkform.resources.gateway.records import stored_routing
from sparkform.resources.units.records import kept_versions, read_records


class KeyFacts(Data):
    keys: Hashes = field(default_factory=set)
    record: KeyRecord = field(default_factory=KeyRecord)
    identity: str = ""
    # By name, the address and the identity of each gateway that its own knows.
    peers: dict[str, tuple[str, str]] = field(default_factory=dict)
    # Whether both copies of its record are there.
    is_whole: bool = True


class ReadKeys(Query[KeyFacts]):
    is_private = True

    def run(self) -> KeyFacts:
        found = KeyFacts(record=read_state(KeyRecord, KEY_RECORD) or KeyRecord())
        found.is_whole = has_equal_copies(KEY_RECORD)
        if routing := stored_routing():
            found.identity = _hash(routing.certificate)
            found.peers = {n: (p.address, _hash(p.certificate)) for n, p in routing.peers.items()}
            for name, path in routing.keys.items():
                found.keys |= {(name, line.lower()) for line in read_text(Path(path)).split()}
        # One whose pause ends by itself returns with the key that it has now.
        paused = {pause.service for pause in host_record().pauses if not pause.until}
        for version in kept_versions(read_records()):
            if API_KEY in version.secrets and not paused & {None, version.service}:
                tokens = read_text(Path(version.secrets[API_KEY])).split()
                found.keys |= {(version.service + OF_SERVICE, _hash(token)) for token in tokens}
        return found


def _hash(text: str) -> str:
    return text and sha256(text.encode()).hexdigest()
