"""What a host remembers of sparkform's work. Each record is kept twice."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import field
from pathlib import Path
from typing import TypeVar

from sparkform.agent.paths import HOST_RECORD, RUNTIME, STATE, STATE_COPY, STATE_FORMAT
from sparkform.agent.protocol import Data, Malformed, decode, encode
from sparkform.agent.system import Failure, Json, exclusively, format_time, read_json, write_json

D = TypeVar("D", bound=Data)


class Damaged(Failure):
    """A stored file cannot be understood."""


class UpdateProgress(Data):
    installed: bool
    boot: str
    # The names of the hazards that the host had beforehand, and the firmware that it was given.
    hazards: list[str] = field(default_factory=list)
    flashed: list[str] = field(default_factory=list)


class Owner(Data):
    """The fleet that a host belongs to."""

    id: str
    # Who claimed the host, and from which folder.
    label: str


class Applied(Data):
    """A converge that changed the host."""

    run: str
    by: str
    at: str
    inventory: str
    # Tells its folder from other clones.
    checkout: str
    # The commit and its time, if the folder is in git.
    commit: str = ""
    committed: int = 0
    # By name, git's id for the text of each file that differed from that commit.
    edits: dict[str, str] = field(default_factory=dict)


class Enablement(Data):
    is_enabled: bool
    is_active: bool


class Pause(Data):
    # The host that was paused, which may be another of a group; None if a service was.
    host: str | None
    # None for all of this host's.
    service: str | None
    # When it ends by itself, on the host's clock; 0 if it does not.
    until: float = field(default=0, compare=False)
    # The job that it makes room for. Such a pause follows from a loan, and is never stored.
    job: str = ""

    @property
    def terms(self) -> str:
        """It follows the name of what is paused."""
        if self.job:
            return f"has made room for the job {self.job}, and returns when that ends"
        if self.until:
            return f"is paused until {format_time(self.until)}"
        return "is paused; `sparkform resume` brings it back"


class _Heading(Data):
    format: int = STATE_FORMAT


class Changed(Data):
    found: str
    value: str


class HostRecord(Data):
    # What sparkform made, and `destroy` takes away.
    stores: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    users: set[str] = field(default_factory=set)
    images: set[str] = field(default_factory=set)
    networks: set[str] = field(default_factory=set)
    # The names that images have for their owner's use, with the tag behind each.
    aliases: dict[str, str] = field(default_factory=dict)
    # The distribution's units that sparkform turned on, as it found them.
    borrowed: dict[str, Enablement] = field(default_factory=dict)
    # The versions with which the host was last healthy.
    platform: dict[str, str] = field(default_factory=dict)
    # Optional packages that apt could not supply, and the state of its lists at the time.
    unavailable: set[str] = field(default_factory=set)
    apt_lists: str = ""
    update: UpdateProgress | None = None
    owner: Owner | None = None
    # Each setting of the system that sparkform has changed.
    settings: dict[str, Changed] = field(default_factory=dict)
    pauses: list[Pause] = field(default_factory=list)
    # By inventory, the address of each host that served in it at this host's last converge.
    rosters: dict[str, dict[str, str]] = field(default_factory=dict)
    applied: Applied | None = None


def read_stored(kind: type[D], path: Path, convert: Callable[[Json], Json] = dict) -> D:
    """Read a record, a manifest or a note. A missing file reads as an empty one."""
    try:
        stored = read_json(path)
        if (written_in := stored.get("format", 0)) > STATE_FORMAT:
            raise Failure(f"{path} was written by a newer sparkform; upgrade this one")
        return decode(kind, convert(stored) if written_in < STATE_FORMAT else stored, strict=False)
    except (ValueError, LookupError, TypeError, AttributeError, Malformed, IsADirectoryError):
        raise Damaged(f"{path} is damaged") from None


def read_note(kind: type[D], path: Path, convert: Callable[[Json], Json] = dict) -> D:
    """Read what `write_note` wrote. A damaged note reads as an empty one."""
    try:
        return read_stored(kind, path, convert)
    except Damaged:
        return kind()


def copies_of(record: Path) -> tuple[Path, Path]:
    return record, STATE_COPY / record.relative_to(STATE)


def read_state(kind: type[D], record: Path, convert: Callable[[Json], Json] = dict) -> D | None:
    """Read the first copy of a record that is whole, if either is."""
    for path in copies_of(record):
        with suppress(Damaged):
            return read_stored(kind, path, lambda stored: stored["format"] and convert(stored))
    return None


def write_state(record: Path, stored: Json, mode: int = 0o644) -> None:
    for path in copies_of(record):
        write_json(path, {"format": STATE_FORMAT, **stored}, mode)


def delete_state(record: Path) -> None:
    for path in reversed(copies_of(record)):
        path.unlink(missing_ok=True)


def has_equal_copies(record: Path) -> bool:
    first, second = (path.is_file() and path.read_bytes() for path in copies_of(record))
    return first == second


def is_of_an_old_format(record: Path) -> bool:
    return read_note(_Heading, record).format < STATE_FORMAT


def host_record() -> HostRecord:
    return read_state(HostRecord, HOST_RECORD) or HostRecord()


@contextmanager
def change_host_record() -> Iterator[HostRecord]:
    with exclusively(RUNTIME / "host.lock"):
        yield (record := host_record())
        write_state(HOST_RECORD, {key: value for key, value in encode(record).items() if value})


def remember_store(store: Path) -> None:
    with change_host_record() as record:
        record.stores.add(str(store))
        # They are about to be made on the way to it, so `destroy` may take them away.
        record.folders.update(str(folder) for folder in store.parents if not folder.exists())
