"""Read sparkform's units: what is on disk, what is on record, and what really runs."""

import re
from hashlib import sha256
from pathlib import Path

from sparkform.agent.paths import SECRETS, TRIAL_UNITS, UNITS
from sparkform.agent.protocol import Data, Query
from sparkform.agent.system import read_text
from sparkform.agent.systemd import UnitState, inspected_units
from sparkform.resources.units.records import Record, Start, migrated_start, read_records

_NAMES = "sparkform-*.service", "sparkform.*.*.*.service"
_NOT_LOADED = {
    "ActiveState": "inactive",
    "SubState": "dead",
    "UnitFileState": "",
    "DropInPaths": "",
}
_REPLACED_LIBRARY = r"/lib(cu|nv)(da|blas|idia).*deleted"


class UnitFacts(Data):
    # A damaged one is empty.
    records: dict[str, Record]
    # Unit files by name: those that boot, and those on trial.
    files: dict[str, str]
    trials: set[str]
    states: dict[str, UnitState]
    starts: dict[str, Start]
    # The fingerprint of each secret's file.
    secrets: dict[str, str]
    # These go on with a library of NVIDIA's that an update has replaced.
    stale: set[str]

    def state(self, unit: str) -> UnitState:
        return self.states.get(unit, _NOT_LOADED)

    def running_revision(self, unit: str) -> str | None:
        """Give the revision with which the process started, if it is up and has answered."""
        state, start = self.state(unit), self.starts.get(unit, Start())
        is_up = state["ActiveState"] == "active" and state["InvocationID"] == start.invocation
        return start.revision if is_up else None


class ReadUnits(Query[UnitFacts]):
    salt: str
    gpu: bool

    def run(self) -> UnitFacts:
        # First, so that no file is older than its unit's state.
        states, records = inspected_units(), read_records()
        files = {p.name: read_text(p) for name in _NAMES for p in UNITS.glob(name)}
        own = states.keys() & {*files, *records}
        # Only root may look at secrets, or at another user's process.
        secrets = {str(p): fingerprint(self.salt, p.read_bytes()) for p in SECRETS.glob("*/*")}
        maps = {u: Path(f"/proc/{states[u]['MainPID']}/maps") for u in own if self.gpu}
        return UnitFacts(
            records=records,
            files=files,
            trials={path.name for name in _NAMES for path in TRIAL_UNITS.glob(name)},
            states=states,
            starts={unit: migrated_start(unit, records.get(unit, Record())) for unit in own},
            secrets=secrets,
            stale={u for u, path in maps.items() if re.search(_REPLACED_LIBRARY, read_text(path))},
        )


def fingerprint(salt: str, secret: bytes) -> str:
    """A secret's digest can reach a log, so it must be of no use in a table of known ones."""
    return sha256(salt.encode() + secret).hexdigest()
