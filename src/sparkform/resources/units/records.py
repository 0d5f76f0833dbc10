"""Which version of each unit last answered."""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import field
from itertools import pairwise
from pathlib import Path

from sparkform.agent.conversion.state import converted_record, kind_shown_by
from sparkform.agent.paths import GATEWAY_UNIT, IMAGES, RECORDS, SECRETS, UNITS, VOLUMES
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import Pause, copies_of, delete_state, read_state, write_state
from sparkform.agent.system import Json, read_text
from sparkform.agent.unit_text import HEADING, revision, words_of

UNIT_NAMES = "sparkform-*.service", "sparkform.*.*.*.service", GATEWAY_UNIT
# Stands for the deploy that declared a unit, once no record says which it was.
UNKNOWN_DEPLOY = "DEPLOY"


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
    # The files that it cannot start without.
    reads: list[str] = field(default_factory=list)
    # Where its processes are, if not in its unit.
    cgroup: str | None = None
    # All that it follows from, in its owner's words; and the agent's version at the time.
    settings: dict[str, str] = field(default_factory=dict)
    worded_by: int = 0
    # Changes when its owner's questions do.
    questions: str = ""
    # What the resource that declared it must know to watch it.
    watch: Json | None = None
    # What clients call it, if not by its own name.
    alias: str = ""
    # It is started by a request, and stopped after this long with none; never if that is 0.
    is_on_demand: bool = False
    idle_seconds: int = 0
    # What it may need beyond its claim while it loads. On-demand units make way for that too.
    allowance: int = 0
    # The kind of workload that it is of. Code that is not that kind's own asks only what follows.
    kind: str = ""
    # A gateway may send it requests, and a stop waits for those in flight.
    takes_requests: bool = False
    # It has a network of its own, so it can be tried where no user reaches it.
    is_isolated: bool = False
    # It is sparkform's own, and runs on through a pause, an update and a shortage of memory.
    is_essential: bool = False
    # The folders that it keeps its data in, by the path at which it sees each.
    data: dict[str, str] = field(default_factory=dict)
    # The owner's folders that it is given. A start waits for them, and nothing else touches them.
    mounts: list[str] = field(default_factory=list)
    # Where it listens in a network of its own, if not on `port`.
    inner_port: int = 0
    # The units that must be healthy before it starts.
    after: list[str] = field(default_factory=list)

    @property
    def revision(self) -> str:
        return revision(self.text)

    @property
    def data_folders(self) -> list[Path]:
        return [Path(folder) for folder in self.data.values()]

    @property
    def called(self) -> str:
        return self.alias or self.service

    @property
    def image(self) -> str:
        return next((used for used in self.uses if used.startswith(f"{IMAGES}/")), "")

    def is_paused(self, pauses: Iterable[Pause]) -> bool:
        return not self.is_essential and any(p.service in (None, self.service) for p in pauses)

    @property
    def group_name(self) -> str:
        return f"{self.service} on {self.group[0]}" if self.group else ""

    def is_probed_like(self, other: "Version") -> bool:
        keys = "port", "inner_port", "health", "questions"
        return all(vars(self)[key] == vars(other)[key] for key in keys)


class Record(Data):
    # The version that last answered, the one before it, and one that has yet to answer.
    current: Version | None = None
    previous: Version | None = None
    trial: Version | None = None
    parked: bool = False
    # What was wrong with the current version's answers. It gets no requests until it passes.
    doubt: str | None = None

    @property
    def latest(self) -> Version | None:
        return self.current or self.trial

    @property
    def kept(self) -> Version | None:
        """The version that last answered, unless the unit is parked."""
        return None if self.parked else self.current

    @property
    def in_use(self) -> list[Version]:
        """The versions that may be running."""
        return [version for version in (self.current, self.trial) if version]

    def is_current(self, revision: str) -> bool:
        return bool(self.current and self.current.revision == revision)

    def with_healthy(self, version: Version) -> "Record":
        is_new = self.current and self.current.revision != version.revision
        return Record(version, self.current if is_new else self.previous)

    def version_with(self, revision: str) -> Version | None:
        return next((one for one in reversed(self.in_use) if one.revision == revision), None)


def record_path(unit: str) -> Path:
    return RECORDS / f"{unit}.json"


def record_of(unit: str) -> Record:
    """Read either copy. If both are lost, the unit's file shows the version that last answered."""
    record = read_state(Record, record_path(unit), converted_record)
    return record if record and record.latest else Record(version_in(unit, read_text(UNITS / unit)))


def read_records() -> dict[str, Record]:
    """Give one for each unit of sparkform's. It is empty if nothing can be learnt of the unit."""
    stored = {path.stem for folder in copies_of(RECORDS) for path in folder.glob("*.json")}
    units = stored.union(path.name for name in UNIT_NAMES for path in UNITS.glob(name))
    records = {unit: record_of(unit) for unit in sorted(units)}
    return {unit: record for unit, record in records.items() if record.latest or unit in stored}


def kept_versions(records: Mapping[str, Record]) -> list[Version]:
    return [record.kept for record in records.values() if record.kept]


def latest_versions(records: Mapping[str, Record]) -> list[Version]:
    return [record.latest for record in records.values() if record.latest]


def write_record(unit: str, record: Record) -> None:
    if not record.latest:
        return delete_state(record_path(unit))
    return write_state(record_path(unit), encode(record))


def version_in(unit: str, text: str) -> Version | None:
    """Give what a unit's file alone shows of its version."""
    words = words_of(text, "ExecStartPre|ExecStartPost")
    given = dict(pairwise(words))
    claim, port = given.get("--claim", ""), given.get("--port", "0")
    inner = given.get("--inner-port", "0")
    if not text.startswith(HEADING) or not all(map(str.isdecimal, (claim, port, inner))):
        return None
    images = [word for word in words_of(text, "ExecStart") if word.startswith(f"{IMAGES}/")]
    secrets = (path for path in (SECRETS / unit).glob("*") if str(path) in text)
    is_app = given.get("ready") == unit and "--slice" in given
    deploy = UNKNOWN_DEPLOY if given.get("ready") == unit and not is_app else None
    return Version(
        unit=unit,
        text=text,
        service=" ".join(words_of(text, "Description")[1:2]),
        claim=int(claim),
        port=int(port),
        inner_port=int(inner),
        after=[word for flag, word in pairwise(words) if flag == "--after"],
        rank=given.get("--rank", ""),
        uses=[*images, *words_of(text, "RequiresMountsFor")],
        secrets={path.stem: str(path) for path in secrets},
        declared_in=deploy,
        cgroup=given.get("--slice"),
        health=given.get("--health"),
        data=_volumes_in(text) if is_app else {},
        **kind_shown_by({"unit": unit, "is_app": is_app, "declared_in": deploy}),
    )


def _volumes_in(text: str) -> dict[str, str]:
    rows = csv.reader(w for flag, w in pairwise(words_of(text, "ExecStart")) if flag == "--mount")
    mounts = (dict(field.partition("=")[::2] for field in row) for row in rows)
    return {
        one["target"]: one["source"]
        for one in mounts
        if Path(one.get("source", "")).match(f"sparkform/{VOLUMES}/*/*") and "readonly" not in one
    }
