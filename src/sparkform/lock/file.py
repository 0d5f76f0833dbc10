"""Read and write inventories/NAME.lock."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import yaml

from sparkform.agent.system import format_size, write_file
from sparkform.lock.conflict import RESTORE, Side, sides_of, staged
from sparkform.lock.entries import Entry, entries_of, lock_of
from sparkform.lock.links import overlaps, without_twins
from sparkform.lock.pins import FORMAT, Lock
from sparkform.spec.problems import BadInput, Findings, Place, Problem
from sparkform.spec.scalars import MIB

MAX_BYTES = 16 * MIB
_HEADING = "# Written by sparkform. Commit it; move a pin with `sparkform lock --upgrade`.\n"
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
    sides, marker = sides_of(content, label)
    if not marker:
        pins, sections = entries_of(sides[0])
        return pins, list(_clashes(pins, sections))
    conflict = Problem(marker, "has git conflict markers, from an unfinished merge", _MEND)
    try:
        return _from_index(marker) or _both(*sides), [conflict]
    except BadInput as error:
        fix = "mend the fault in one of its sides, and run `sparkform lock`"
        raise BadInput([Problem(marker, conflict.cause, fix), *error.problems]) from None


def _both(ours: Side, theirs: Side) -> list[Entry]:
    return entries_of(ours)[0] + [entry._replace(is_theirs=True) for entry in entries_of(theirs)[0]]


def _from_index(marker: Place) -> list[Entry]:
    """Prefer git's own copies of the sides: its merge by lines can mix two pins that look alike."""
    base, ours, theirs = (staged(Path(marker.file), stage) for stage in (1, 2, 3))
    if not ours or not theirs:
        return []
    with suppress(BadInput):
        old = {_identity(entry) for entry in entries_of(base)[0]} if base else set()
        return [
            entry._replace(
                place=replace(marker, key=entry.place.key), is_old=_identity(entry) in old
            )
            for entry in _both(ours, theirs)
        ]
    return []


def _identity(entry: Entry) -> tuple[str, str]:
    return "" if entry.section == "links" else entry.key, entry.pin.model_dump_json()


def _clashes(pins: list[Entry], sections: list[Entry]) -> Iterator[Problem]:
    """Find what git can join without a conflict, and that still cannot stand together."""
    seen: dict[tuple[str, str], Entry] = {}
    for entry in (*sections, *(pin for pin in pins if pin.section != "links")):
        if (twin := seen.setdefault((entry.section, entry.key), entry)) is not entry:
            yield Problem(
                entry.place, f"duplicate key; it is also on line {twin.place.line}", _MEND
            )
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
