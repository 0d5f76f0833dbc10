"""Read and write inventories/NAME.lock."""

import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import yaml

from sparkform.agent.system import format_size, write_file
from sparkform.lock.entries import RESTORE, Entry, entries_of, lock_of
from sparkform.lock.links import overlaps, without_twins
from sparkform.lock.pins import FORMAT, Lock
from sparkform.spec.document import first_conflict
from sparkform.spec.problems import BadInput, Findings, Place, Problem
from sparkform.spec.scalars import MIB

MAX_BYTES = 16 * MIB
_HEADING = "# Written by sparkform. Commit it; move a pin with `sparkform lock --upgrade`.\n"
_CONFLICT = "has git conflict markers, from an unfinished merge"
_MEND = "run `sparkform lock`, which keeps the pins of both sides of a merge"


def lock_path(inventory: Path) -> Path:
    return inventory.with_suffix(".lock")


def read_lock(inventory: Path) -> Lock:
    entries, leftovers = read_entries(inventory)
    Findings().refuse(leftovers)
    return lock_of(entries)


def read_entries(inventory: Path) -> tuple[list[Entry], list[Problem]]:
    """Give every pin in the file, and what a merge has left there for `sparkform lock` to mend."""
    path = lock_path(inventory)
    if not path.exists():
        return [], []
    with path.open("rb") as file:
        return _parse(file.read(MAX_BYTES + 1), str(path))


def write_lock(inventory: Path, lock: Lock, *, mend: bool = False) -> bool:
    """Whether the file changed. Only with `mend` is an unfinished merge written over."""
    path, (entries, leftovers) = lock_path(inventory), read_entries(inventory)
    Findings().refuse([] if mend else leftovers)
    if path.exists() and not leftovers and lock_of(entries) == lock:
        return False
    stored = {"format": FORMAT} | lock.model_dump(mode="json", exclude_defaults=True)
    text = _HEADING + yaml.dump(
        stored, Dumper=yaml.CSafeDumper, sort_keys=False, default_flow_style=None, width=100
    )
    try:
        _parse(text.encode(), str(path))
    except BadInput as error:
        first = error.problems[0]
        cause = f"is not written, since it could not be read again: {first.cause}"
        fix = "name fewer `files`, or divide the fleet among inventories"
        raise BadInput.at(Place(str(path), key=first.place.key), cause, fix) from None
    write_file(path, text)
    return True


def _parse(content: bytes, label: str) -> tuple[list[Entry], list[Problem]]:
    if len(content) > MAX_BYTES:
        place = Place(label, content.count(b"\n") + 1)
        raise BadInput.at(place, f"is larger than {format_size(MAX_BYTES)}", RESTORE)
    if marker := first_conflict(content, label):
        return _merged(marker), [Problem(marker, _CONFLICT, _MEND)]
    pins, duplicates = entries_of(content, label)
    return pins, [*(replace(problem, fix=_MEND) for problem in duplicates), *_clashes(pins)]


def _merged(marker: Place) -> list[Entry]:
    """Read git's own copies of the sides: its merge by lines can mix two pins that look alike."""
    base, ours, theirs = (_staged(Path(marker.file), stage) for stage in (1, 2, 3))
    if ours is None or theirs is None:
        restore = shlex.join(["git", "checkout", "--merge", marker.file])
        fix = f"have git hold both sides again with `{restore}`, and run `sparkform lock`"
        raise BadInput.at(marker, _CONFLICT, f"{fix}; if that fails, {RESTORE}")
    old = {_identity(entry) for entry in base or ()}
    return [
        entry._replace(
            place=replace(marker, key=entry.place.key),
            is_theirs=side is theirs,
            is_old=_identity(entry) in old,
        )
        for side in (ours, theirs)
        for entry in side
    ]


def _staged(path: Path, stage: int) -> list[Entry] | None:
    """Give a version from git's index, during a merge: 1 is the ancestor, 2 ours and 3 theirs."""
    argv = ["git", "cat-file", "blob", f":{stage}:./{path.name}"]
    try:
        content = subprocess.run(argv, cwd=path.parent, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    # The ancestor of a criss-cross merge may have conflicts of its own.
    is_sound = stage > 1 or not first_conflict(content, "")
    return entries_of(content, f"git's :{stage}:{path.name}")[0] if is_sound else None


def _identity(entry: Entry) -> tuple[str, str]:
    return "" if entry.section == "links" else entry.key, entry.pin.model_dump_json()


def _clashes(pins: list[Entry]) -> Iterator[Problem]:
    """Find what git can join without a conflict, and that still cannot stand together."""
    links = [entry for entry in pins if entry.section == "links"]
    for index, other, subnet in overlaps([link.pin for link in links]):
        cause = f"{subnet} is also given to the link on line {links[other].place.line}"
        yield Problem(links[index].place, cause, _MEND)
    joined: dict[frozenset[str], Entry] = {}
    for link in links:
        if (twin := joined.setdefault(frozenset(link.pin.addresses), link)) is not link:
            yield Problem(link.place, f"this link is also on line {twin.place.line}", _MEND)
        if without_twins(link.pin) != link.pin:
            yield Problem(link.place, "two hosts have the same address", _MEND)
