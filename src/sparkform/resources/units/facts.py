"""Read sparkform's units: what is on disk, what is on record, and what really runs."""

import os
import re
import time
from dataclasses import field
from hashlib import sha256
from pathlib import Path

from sparkform.agent.paths import SECRETS, TRIAL_UNITS, UNITS
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import Pause
from sparkform.agent.system import read_text
from sparkform.agent.systemd import UnitState, has_died, inspected_units
from sparkform.resources.units.host.data import lack_of_data
from sparkform.resources.units.host.failed_loads import failed_loads
from sparkform.resources.units.host.loans import Loan, current_pauses, read_loans
from sparkform.resources.units.host.needs import closed_files, lack_of_files
from sparkform.resources.units.host.seen import is_frozen, read_seen
from sparkform.resources.units.host.starts import RESTING, Start, examined_start
from sparkform.resources.units.records import (
    UNIT_NAMES,
    Record,
    Version,
    kept_versions,
    read_records,
)

# The watch has seen it do nothing over more than one look.
_HUNG_SECONDS = 25
_NOT_LOADED = {
    "ActiveState": "inactive",
    "SubState": "dead",
    "UnitFileState": "",
    "DropInPaths": "",
}
_DROP_IN_FOLDERS = "system", "system.control"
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
    hung: set[str]
    # What stands in the way of each one's next start.
    lacks: dict[str, str]
    # The host's monotonic clock.
    now: float
    pauses: list[Pause]
    # Of those on demand, the ones whose last load gave no answer.
    failed_to_wake: set[str]
    # By path, the names of the settings in each drop-in for a unit of sparkform's.
    drop_ins: dict[str, list[str]] = field(default_factory=dict, kw_only=True)
    loans: list[Loan] = field(default_factory=list, kw_only=True)

    def state(self, unit: str) -> UnitState:
        return self.states.get(unit, _NOT_LOADED)

    def record(self, unit: str) -> Record:
        return self.records.get(unit, Record())

    def start(self, unit: str) -> Start:
        return self.starts.get(unit, Start())

    def has_loan(self, job: str) -> bool:
        return any(loan.job == job for loan in self.loans)

    def is_failing(self, unit: str) -> bool:
        """Whether it has died, and is between two tries."""
        state, start = self.state(unit), self.start(unit)
        is_resting = state["SubState"] == "start-pre" and start.stage == RESTING
        return is_resting or has_died(state)

    def is_asleep(self, unit: str) -> bool:
        """Whether it is on demand, has been proved, and is not loaded."""
        record, state = self.record(unit), self.state(unit)
        is_loaded = state["ActiveState"] == "active" or self.is_failing(unit)
        return bool(record.kept and record.kept.is_on_demand and not is_loaded)

    def is_paused(self, service: str) -> bool:
        return bool(self.pause_of(service))

    def pause_of(self, service: str) -> Pause | None:
        return next((pause for pause in self.pauses if pause.service in (None, service)), None)

    @property
    def owners_pauses(self) -> list[Pause]:
        return [pause for pause in self.pauses if not pause.job]

    def running_revision(self, unit: str) -> str | None:
        """Give the revision with which the process started, if it is up and has answered."""
        state, start = self.state(unit), self.start(unit)
        is_up = state["ActiveState"] == "active" and state["InvocationID"] == start.invocation
        return start.revision if is_up and not start.is_apart else None


class ReadUnits(Query[UnitFacts]):
    salt: str
    gpu: bool

    def run(self) -> UnitFacts:
        # First, so that no file is older than its unit's state.
        states, records = inspected_units(), read_records()
        files = {p.name: read_text(p) for name in UNIT_NAMES for p in UNITS.glob(name)}
        own = states.keys() & {*files, *records}
        # Only root may look at secrets, or at another user's process.
        secrets = {str(p): fingerprint(self.salt, p.read_bytes()) for p in SECRETS.glob("*/*")}
        maps = {u: Path(f"/proc/{states[u]['MainPID']}/maps") for u in own if self.gpu}
        healthy = {one.unit: one for one in kept_versions(records)}
        active = [u for u in healthy.keys() & own if states[u]["ActiveState"] == "active"]
        return UnitFacts(
            records=records,
            files=files,
            trials={path.name for name in UNIT_NAMES for path in TRIAL_UNITS.glob(name)},
            states=states,
            starts={unit: examined_start(unit, records.get(unit, Record())) for unit in own},
            secrets=secrets,
            stale={u for u, path in maps.items() if re.search(_REPLACED_LIBRARY, read_text(path))},
            hung={unit for unit in active if _is_hung(healthy[unit], states[unit])},
            lacks={unit: lack for unit, one in healthy.items() if (lack := _lack_of(one))},
            now=time.monotonic(),
            pauses=current_pauses(),
            loans=read_loans(),
            drop_ins=_drop_ins(),
            failed_to_wake={
                u for u, v in healthy.items() if v.is_on_demand and failed_loads(v).count
            },
        )


def _drop_ins() -> dict[str, list[str]]:
    """From their folders, since systemd shows none for a unit that it has yet to load."""
    # `systemctl edit` writes to the first of each pair, and `set-property` to the second.
    tops = (top.with_name(name) for top in (UNITS, TRIAL_UNITS) for name in _DROP_IN_FOLDERS)
    paths = (path for top in tops for path in top.glob("sparkform*.service.d/*.conf"))
    return {
        str(path): re.findall(r"(?m)^\s*([\w-]+)\s*=", read_text(path))
        for path in paths
        if path.is_file() and os.access(path, os.R_OK)
    }


def _is_hung(version: Version, state: UnitState) -> bool:
    seen = read_seen(version.unit)
    is_quiet = seen.invocation == state["InvocationID"] and seen.quiet_seconds > _HUNG_SECONDS
    return is_quiet or is_frozen({int(state["MainPID"])})


def _lack_of(version: Version) -> str | None:
    if closed := closed_files(version):
        return f"its user may not use {closed[0]}"
    # Only root can see all that a unit is handed.
    return (lack_of_files(version) or lack_of_data(version)) if os.geteuid() == 0 else None


def fingerprint(salt: str, secret: bytes) -> str:
    """A secret's digest can reach a log, so it must be of no use in a table of known ones."""
    return sha256(salt.encode() + secret).hexdigest()
