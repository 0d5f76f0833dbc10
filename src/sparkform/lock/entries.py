"""Turn a lock's YAML into valid pins that know their lines."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import ValidationError

from sparkform.lock.consistency import inconsistency
from sparkform.lock.pins import (
    FORMAT,
    DraftsPin,
    GroupPin,
    ImagePin,
    LinkPin,
    Lock,
    ModelPin,
    Pin,
    PortPin,
    SizesPin,
    SourcePin,
)
from sparkform.spec.document import Element, parse_document
from sparkform.spec.problems import BadInput, Place, Problem

MAX_VALUES = 500_000
RESTORE = "restore it from version control, and run `sparkform lock`"
# As PyYAML writes them.
_TYPED = re.compile(r"true|false|\.nan|-?(\.inf|[0-9]{1,24}(\.[0-9]+(e[-+][0-9]+)?)?)")
_KINDS: dict[str, type[Pin]] = {
    "llama_cpp": SourcePin,
    "models": ModelPin,
    "drafts": DraftsPin,
    "images": ImagePin,
    "links": LinkPin,
    "groups": GroupPin,
    "ports": PortPin,
    "sizes": SizesPin,
}
_PIN_AGAIN = (
    "restore the file from version control; or remove only the entry that starts on line {}, and "
    "run `sparkform lock`, which makes that one pin anew"
)


class Entry(NamedTuple):
    section: str
    # A link's is its index.
    key: str
    pin: Any
    place: Place
    # In a merge: whether it is the other branch's, and whether their ancestor had it too.
    is_theirs: bool = False
    is_old: bool = False


def entries_of(content: bytes, label: str) -> tuple[list[Entry], list[Problem]]:
    """Give its pins, and a problem for each section or pin that is there twice."""
    duplicates: list[Problem] = []
    try:
        root = parse_document(content, label, duplicates, MAX_VALUES)
    except BadInput as error:
        raise BadInput(replace(problem, fix=RESTORE) for problem in error.problems) from None
    _check_format(root)
    sections = [(name, node) for name, node in _items(root) if name != "format"]
    entries = [entry for name, node in sections for entry in _section(name, node)]
    whole = {node.place for _, node in _items(root)} | {entry.place for entry in entries}
    if within_pins := [replace(p, fix=RESTORE) for p in duplicates if p.place not in whole]:
        raise BadInput(within_pins)
    return entries, duplicates


def lock_of(entries: Iterable[Entry]) -> Lock:
    """Gather pins. Of two with one key, the first stays."""
    sections: dict[str, dict[str, Pin]] = {}
    links = []
    for entry in entries:
        if entry.section == "links":
            links.append(entry.pin)
        else:
            sections.setdefault(entry.section, {}).setdefault(entry.key, entry.pin)
    return Lock.model_validate({**sections, "links": links})


def _items(node: Element) -> list[tuple[str, Element]]:
    if isinstance(node.value, list):
        return [(str(index), item) for index, item in enumerate(node.value)]
    return [(key, one) for key, first in node.entries.items() for one in (first, *first.repeats)]


def _check_format(root: Element) -> None:
    for node in [node for key, node in _items(root) if key == "format"] or [root]:
        number = node.typed(_TYPED) if node is not root else None
        if isinstance(number, int) and number > FORMAT:
            cause = f"has format {number}, and this sparkform reads up to {FORMAT}"
            raise BadInput.at(replace(node.place, key=""), cause, "upgrade sparkform")
        if number not in range(1, FORMAT + 1):
            raise BadInput.at(node.place, "is not a lock file: it has no `format`", RESTORE)


def _section(name: str, section: Element) -> Iterator[Entry]:
    if name not in _KINDS:
        raise BadInput.at(section.place, "unknown key", "remove it")
    if not isinstance(section.value, (list if name == "links" else dict) | None):
        cause = f"expected a {'list' if name == 'links' else 'map'}"
        raise BadInput.at(section.place, cause, RESTORE)
    for key, node in _items(section):
        fix = _PIN_AGAIN.format(node.place.line)
        try:
            pin = _KINDS[name].model_validate(node.typed(_TYPED))
        except ValidationError as error:
            first = error.errors(include_url=False, include_context=False, include_input=False)[0]
            path = ".".join(map(str, (name, key, *first["loc"])))
            raise BadInput.at(
                replace(node.locate(first["loc"]), key=path), first["msg"], fix
            ) from None
        if fault := inconsistency(key, pin):
            raise BadInput.at(node.place, fault, fix)
        yield Entry(name, key, pin, node.place)
