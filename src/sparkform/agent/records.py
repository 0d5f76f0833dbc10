"""What a host remembers of sparkform's work, apart from its units."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path
from typing import TypeVar

from sparkform.agent.paths import HOST_RECORD, MANIFEST, MANIFEST_FORMAT, RUNTIME, STATE_FORMAT
from sparkform.agent.protocol import Data, Malformed, decode, encode
from sparkform.agent.system import Failure, Json, exclusively, read_json, write_json

D = TypeVar("D", bound=Data)


class Damaged(Failure):
    """A stored file cannot be understood."""


class UpdateProgress(Data):
    installed: bool
    boot: str


class HostRecord(Data):
    # What sparkform made, and `destroy` takes away.
    stores: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    users: set[str] = field(default_factory=set)
    images: set[str] = field(default_factory=set)
    # The names that images have for their owner's use, with the tag behind each.
    aliases: dict[str, str] = field(default_factory=dict)
    # The versions with which the host was last healthy.
    platform: dict[str, str] = field(default_factory=dict)
    # Optional packages that apt could not supply, and the state of its lists at the time.
    unavailable: set[str] = field(default_factory=set)
    apt_lists: str = ""
    update: UpdateProgress | None = None


def read_stored(kind: type[D], path: Path, prepare: Callable[[Json], Json] = dict) -> D:
    """Read a record or a manifest. A missing file reads as an empty one."""
    try:
        stored = read_json(path)
        if stored.get("format", STATE_FORMAT) > STATE_FORMAT:
            raise Failure(f"{path} was written by a newer sparkform; upgrade this one")
        return decode(kind, prepare(stored), strict=False)
    except (ValueError, LookupError, TypeError, AttributeError, Malformed):
        raise Damaged(f"{path} is damaged; delete it and rerun") from None


def host_record() -> HostRecord:
    return read_stored(HostRecord, HOST_RECORD)


@contextmanager
def change_host_record() -> Iterator[HostRecord]:
    with exclusively(RUNTIME / "host.lock"):
        yield (record := host_record())
        filled = {key: value for key, value in encode(record).items() if value}
        write_json(HOST_RECORD, {"format": STATE_FORMAT, **filled})


def remember_store(store: Path) -> None:
    with change_host_record() as record:
        record.stores.add(str(store))
        # They are about to be made on the way to it, so `destroy` may take them away.
        record.folders.update(str(folder) for folder in store.parents if not folder.exists())


def write_manifest(folder: Path, label: str, **details: object) -> None:
    """Mark a folder as sparkform's own."""
    write_json(folder / MANIFEST, {"format": MANIFEST_FORMAT, "label": label, **details})
