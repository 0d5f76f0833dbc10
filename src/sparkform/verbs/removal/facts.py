"""Read everything of sparkform's that is on a host, with its size, and what leads to it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import field
from itertools import islice
from pathlib import Path

from sparkform.agent.conversion.manifests import needs_converting
from sparkform.agent.docker import images_by_name
from sparkform.agent.manifests import contents, read_manifest
from sparkform.agent.paths import AGENT, BUILDS, IMAGES, VOLUMES
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import host_record
from sparkform.agent.systemd import running_jobs
from sparkform.agent.unit_text import words_of
from sparkform.resources.content.models.facts import STORE_SECTIONS
from sparkform.resources.units.host.copies import size_of
from sparkform.resources.units.host.loans import read_loans
from sparkform.resources.units.records import Record, Version, read_records
from sparkform.resources.workloads.apps.facts import spare_data, stores_of

# An unfinished download is named for its hash, and each piece of it for its offset too.
PARTIAL = r"([0-9a-f]{40}|[0-9a-f]{64})(\.\d+)?"
_MOST_LINKS = 1000


class Item(Data):
    label: str
    size: int = 0


class DiskUsage(Data):
    records: dict[str, Record]
    # By path, or by an image's tag. Images that share layers each count them.
    items: dict[str, Item]
    is_installed: bool
    jobs: list[str]
    stores: list[str] = field(default_factory=list)
    # The items that each path which was asked about, or which a unit names, leads into.
    reached: dict[str, set[str]] = field(default_factory=dict)

    # By path, the folder of each app's volumes.
    volumes: dict[str, Item] = field(default_factory=dict)
    # By path, the folders among those that hold data which no app runs on.
    spare: dict[str, Item] = field(default_factory=dict)
    # The fleet's jobs that are running.
    borrowers: list[Version] = field(default_factory=list)


class ReadDiskUsage(Query[DiskUsage]):
    storage: str
    paths: list[str] = field(default_factory=list)

    limit_seconds = 300

    def run(self) -> DiskUsage:
        record, records = host_record(), read_records()
        stores = stores_of(self.storage)
        found = {_identity(path): (path, item) for path, item in _items(stores)}
        items = {str(path): item for path, item in found.values()}
        versions = [v for r in records.values() for v in (r.current, r.previous, r.trial) if v]
        named = {*self.paths, *(path for version in versions for path in paths_in(version))}
        has_images = record.images or any(path.startswith(IMAGES) for path in named)
        for tag, image in images_by_name().items() if has_images else ():
            if tag in record.images or (tag in named and tag.startswith(IMAGES)):
                items[tag] = Item(f"the image {tag.partition('/')[2]}", image["Size"])
        reached = {
            path: {str(found[key][0]) for key in map(_identity, _ways(path)) if key in found}
            for path in named
        }
        is_installed = AGENT.exists() or bool(records or record.files or record.owner)
        usage = DiskUsage(
            records, items, is_installed, running_jobs(), [*map(str, stores)], reached
        )
        usage.borrowers = [loan.holder for loan in read_loans()]
        usage.volumes = dict(_volumes(stores))
        usage.spare = {str(path): Item(what, size_of(path)) for path, what in spare_data(stores)}
        return usage


def paths_in(version: Version) -> set[str]:
    """Find what a unit names, in its arguments and variables too."""
    return {*version.uses, *paths_among(words_of(version.text))}


def paths_among(words: Iterable[str]) -> set[str]:
    """A path may be a whole word, or stand in a list or after a name."""
    words = list(words)
    parts = (part for word in words for part in re.split(r"""[=,:"' ]""", word))
    values = (word.partition("=")[2] for word in words)
    return {path for path in (*words, *values, *parts) if path.startswith("/")}


def _items(stores: list[Path]) -> Iterator[tuple[Path, Item]]:
    for parent in (BUILDS, *(store / section for store in stores for section in STORE_SECTIONS)):
        for folder in sorted(path for path in parent.glob("*") if not path.is_symlink()):
            if not (manifest := read_manifest(folder)):
                continue
            is_old = needs_converting(folder, manifest)
            if is_old or manifest.folder == folder.name:
                names = (str(path.relative_to(folder)) for path in contents(folder))
                own = (n for n in names if is_old or n in manifest.files or manifest.is_scratch(n))
                yield folder, Item(manifest.label, sum(_size(folder / name) for name in own))
    for path in (path for store in stores for path in sorted(store.glob("partial/*"))):
        if re.fullmatch(PARTIAL, path.name) and path.is_file() and not path.is_symlink():
            yield path, Item("an unfinished download", _size(path))


def _volumes(stores: list[Path]) -> Iterator[tuple[str, Item]]:
    for folder in sorted(
        {path.resolve() for store in stores for path in store.glob(f"{VOLUMES}/*")}
    ):
        if (manifest := read_manifest(folder)) and manifest.folder == folder.name:
            names = ", ".join(sorted(path.name for path in folder.glob("[!.]*/")))
            yield str(folder), Item(f"{manifest.label}: {names}", size_of(folder))


def _ways(path: str) -> list[Path]:
    """Give where a path really leads, with each folder above; for a folder, its links too."""
    ends = [Path(path)] if path.startswith("/") else []
    with suppress(OSError, ValueError):
        entries = islice(os.scandir(path), _MOST_LINKS) if ends else ()
        ends += [Path(entry.path) for entry in entries if entry.is_symlink()]
    real = (Path(os.path.realpath(end)) for end in ends)
    return [step for end in real for step in (end, *end.parents)]


def _identity(path: Path) -> tuple[int, int] | Path:
    """The same by whichever link or mount it is reached."""
    try:
        return (status := path.stat()).st_dev, status.st_ino
    except OSError:
        return path


def _size(path: Path) -> int:
    # A job may be moving files meanwhile.
    with suppress(FileNotFoundError):
        return path.lstat().st_blocks * 512
    return 0
