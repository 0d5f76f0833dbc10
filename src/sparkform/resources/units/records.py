"""Which version of each unit last answered, and how far its latest start has come."""

from dataclasses import field, replace
from hashlib import sha256

from sparkform.agent.paths import RECORDS, STARTS, STATE_FORMAT
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import Damaged, read_stored
from sparkform.agent.system import Json, write_json
from sparkform.agent.unit_text import revision

OUTDATED = "outdated: "
_SLOTS = "current", "previous", "trial"
# Stored beside the versions, since the agent of format 1 starts no unit if one has another field.
_LATER_FIELDS = "declared_in", "health", "progress_metrics", "busy_metric"


class Version(Data):
    """One unit, with all that a switch, a rollback or a prune must know of it."""

    unit: str
    text: str
    # Its owner's name for it.
    service: str
    claim: int
    # 0 if it has none.
    port: int
    # Of the units that are ready to start, the lowest rank goes first.
    rank: str
    # Its program, and the folders that it names.
    uses: list[str] = field(default_factory=list)
    # The file that holds each of its secrets.
    secrets: dict[str, str] = field(default_factory=dict)
    # A folder of a store that it writes to.
    cache: str | None = None
    # The hosts that switch together, head first; empty for a unit that stands alone.
    group: list[str] = field(default_factory=list)
    is_worker: bool = False
    # For an owner's own unit: the deploy that declared it, and the path that it answers on.
    declared_in: str | None = None
    health: str | None = None
    # Its metrics that grow while it works, and the one that counts its requests in hand.
    progress_metrics: list[str] = field(default_factory=list)
    busy_metric: str | None = None

    @property
    def group_name(self) -> str:
        return f"{self.service} on {self.group[0]}" if self.group else ""

    def is_probed_like(self, other: "Version") -> bool:
        return (self.port, self.health) == (other.port, other.health)


class Record(Data):
    # The version that last answered, the one before it, and one that has yet to answer.
    current: Version | None = None
    previous: Version | None = None
    trial: Version | None = None
    parked: bool = False

    @property
    def latest(self) -> Version | None:
        return self.current or self.trial

    def with_healthy(self, version: Version) -> "Record":
        is_new = self.current and revision(self.current.text) != revision(version.text)
        return Record(version, self.current if is_new else self.previous)


class Start(Data):
    invocation: str = ""
    # Of the text that the process started from.
    revision: str = ""
    rank: str = ""
    stage: str = "turn"
    # What its probe leaves for the watch.
    watch: Json | None = None


def read_record(unit: str) -> Record:
    """Raises Damaged."""

    def join_details(stored: Json) -> Json:
        details = stored.get("details", {})
        return stored | {slot: stored[slot] | details[slot] for slot in details}

    return read_stored(Record, RECORDS / f"{unit}.json", join_details)


def record_of(unit: str) -> Record:
    """Give an empty record for a damaged one, which so harms no other unit."""
    try:
        return read_record(unit)
    except Damaged:
        return Record()


def read_records() -> dict[str, Record]:
    return {path.stem: record_of(path.stem) for path in sorted(RECORDS.glob("*.json"))}


def write_record(unit: str, record: Record) -> None:
    if not record.latest:
        return (RECORDS / f"{unit}.json").unlink(missing_ok=True)
    stored = encode(record)
    details = {s: {k: stored[s].pop(k) for k in _LATER_FIELDS} for s in _SLOTS if stored[s]}
    return write_json(
        RECORDS / f"{unit}.json", {"format": STATE_FORMAT, **stored, "details": details}
    )


def read_start(unit: str) -> Start:
    try:
        return read_stored(Start, STARTS / f"{unit}.json")
    except Damaged:
        return Start()


def write_start(unit: str, start: Start) -> None:
    write_json(STARTS / f"{unit}.json", {"unit": unit, **encode(start)})


def note_stage(unit: str, stage: str) -> None:
    write_start(unit, replace(read_start(unit), stage=stage))


def outdate(unit: str, reason: str) -> None:
    """Make a running process count as another version, so that the next switch restarts it."""
    if (start := read_start(unit)).invocation:
        write_start(unit, replace(start, revision=f"{OUTDATED}{reason}"))


def migrated_start(unit: str, record: Record) -> Start:
    """Read a start that the agent of format 1 may have noted. That one hashed the whole text."""
    start = read_start(unit)
    for version in filter(None, (record.current, record.trial, record.previous)):
        if sha256(version.text.encode()).hexdigest() == start.revision:
            return replace(start, revision=revision(version.text))
    return start
