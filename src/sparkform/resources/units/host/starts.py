"""How far a unit's latest start has come, and how long to leave one that keeps failing."""

from contextlib import suppress
from dataclasses import field, replace
from pathlib import Path

from sparkform.agent.conversion.state import converted_start
from sparkform.agent.paths import STARTS, STATE_FORMAT
from sparkform.agent.protocol import Data, Request, encode
from sparkform.agent.records import read_note
from sparkform.agent.system import Json, write_note
from sparkform.resources.units.host import reads
from sparkform.resources.units.records import Record, read_records, record_of

OUTDATED = "outdated: "
RESTING = "rest"
# Ends the file of a unit on such a trial.
APART = "# On trial: no user may reach it.\n"
# systemd's delay before a restart grows to this.
LONGEST_DELAY = 30
# Each load can freeze a host, so these seconds follow those that end with no answer.
RESTS = 60, 240, 960, 3600
# A version that has answered before gets this many loads with no rest, to outlast a brief cause.
FREE_LOADS = 5


class Start(Data):
    invocation: str = ""
    # Of the text that the process started from.
    revision: str = ""
    rank: str = ""
    stage: str = "turn"
    # Why it waits there, if that is known.
    cause: str = ""
    # Loads in a row that gave no answer, and the monotonic time before which there is no other.
    failed_loads: int = 0
    rests_until: float = 0
    # systemd's count of restarts, and the start before this one that ran the program.
    restarts: int = 0
    last_try: str = ""
    # Set once a version on trial has passed its smoke test.
    has_passed: bool = False
    # The process that waits for its requests to end, in order to stop it.
    drained_by: int = 0
    # How it found the owner's files that it reads.
    stamps: dict[str, str] = field(default_factory=dict)
    # It is on a trial that users must not reach, and is stopped at the end of that.
    is_apart: bool = False
    # What was available when its load began, less its claim.
    leaves: int = 0


def following(earlier: Start, start: Start, has_answered: bool, now: float) -> Start:
    """Carry the count of failures over to a new start. One by hand does not rest."""
    if earlier.revision != start.revision:
        return start
    failed_loads, until = earlier.failed_loads, earlier.rests_until
    if earlier.stage == "ready":
        failed_loads = 0
    elif earlier.stage == "loading":
        failed_loads += 1
        beyond = failed_loads - (FREE_LOADS if has_answered else 1)
        until = now + RESTS[min(beyond, len(RESTS) - 1)] if beyond >= 0 else 0
    is_automatic = start.restarts > earlier.restarts
    return replace(
        start,
        failed_loads=failed_loads,
        rests_until=until if is_automatic else 0,
        last_try=earlier.invocation if earlier.stage in ("loading", "ready") else earlier.last_try,
    )


def read_start(unit: str) -> Start:
    def convert(stored: Json) -> Json:
        record = record_of(unit) if stored else Record()
        versions = filter(None, (record.current, record.trial, record.previous))
        return converted_start(stored, (version.text for version in versions))

    return read_note(Start, STARTS / f"{unit}.json", convert)


def write_start(unit: str, start: Start) -> None:
    write_note(STARTS / f"{unit}.json", {"format": STATE_FORMAT, "unit": unit, **encode(start)})


def note_stage(unit: str, stage: str, leaves: int = 0) -> None:
    start = replace(read_start(unit), stage=stage, cause="", leaves=leaves)
    if stage == "loading" and (version := record_of(unit).version_with(start.revision)):
        start.stamps = reads.stamps_of(version)
    write_start(unit, start)


def outdate(unit: str, reason: str) -> None:
    """Make a running process count as another version, so that the next switch restarts it."""
    if (start := read_start(unit)).invocation:
        write_start(unit, replace(start, revision=f"{OUTDATED}{reason}"))


class Outdate(Request[None]):
    """Have the switch that follows go by what the run has seen."""

    # By unit.
    reasons: dict[str, str]

    def run(self) -> None:
        for unit, reason in self.reasons.items():
            outdate(unit, reason)


def outdate_users_of(folder: Path) -> None:
    for unit, record in read_records().items():
        if record.latest and str(folder) in record.latest.uses:
            outdate(unit, "it may have loaded a damaged file")


def examined_start(unit: str, record: Record) -> Start:
    """Read a start, which counts as outdated if a file that it read has changed since."""
    start = read_start(unit)
    if start.stage == "ready" and (version := record.version_with(start.revision)):
        with suppress(FileNotFoundError):
            noted = (STARTS / f"{unit}.json").stat().st_mtime
            if path := reads.changed_file(version, start.stamps, noted):
                start.revision = f"{OUTDATED}{path} has changed since it started"
    return start
