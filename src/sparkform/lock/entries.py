"""Turn a lock's YAML into valid pins that know their lines."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pydantic import ValidationError

from sparkform.lock.conflict import RESTORE, Side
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
from sparkform.lock.text import Item, parse
from sparkform.spec.limits import MAX_LINKS
from sparkform.spec.problems import BadInput, KeyPath, Place

MAX_PIN_VALUES = 100_000
_KINDS: dict[str | int, type[Pin]] = {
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


def entries_of(side: Side) -> tuple[list[Entry], list[Entry]]:
    """Give its pins, and its sections as entries with no pin. A key may come more than once."""
    root = parse(side)
    sections = root.value if isinstance(root.value, list) else []
    _check_format(side, root, [item for item in sections if item.key == "format"])
    pins = [entry for item in sections if item.key != "format" for entry in _section(side, item)]
    return pins, [Entry("", s.key, None, side.place(s.line, s.key)) for s in sections]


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


def _check_format(side: Side, root: Item, given: list[Item]) -> None:
    for item in given or [root._replace(value=None)]:
        if isinstance(item.value, int) and item.value > FORMAT:
            cause = f"has format {item.value}, and this sparkform reads up to {FORMAT}"
            raise BadInput.at(side.place(item.line), cause, "upgrade sparkform")
        if item.value not in range(1, FORMAT + 1):
            cause = "is not a lock file: it has no `format`"
            raise BadInput.at(side.place(item.line), cause, RESTORE)


def _section(side: Side, section: Item) -> Iterator[Entry]:
    place, is_list = side.place(section.line, str(section.key)), section.key == "links"
    if section.key not in _KINDS:
        raise BadInput.at(place, "unknown key", "remove it")
    if not isinstance(section.value, (tuple if is_list else list) | None):
        raise BadInput.at(place, f"expected a {'list' if is_list else 'map'}", RESTORE)
    items = section.value or []
    if is_list and len(items) > MAX_LINKS:
        place = side.place(items[MAX_LINKS].line, place.key)
        raise BadInput.at(place, f"passes the limit of {MAX_LINKS} links", RESTORE)
    for item in items:
        pin = _PinReader(side, section, item).pin()
        yield Entry(place.key, str(item.key), pin, side.place(item.line, f"{place.key}.{item.key}"))


class _PinReader(NamedTuple):
    side: Side
    section: Item
    entry: Item

    def pin(self) -> Pin:
        if self.entry.size > MAX_PIN_VALUES:
            raise self.refusal(f"passes the limit of {MAX_PIN_VALUES} keys and values in one pin")
        try:
            pin = _KINDS[self.section.key].model_validate(self.plain(self.entry, ()))
        except ValidationError as error:
            first = error.errors(include_url=False, include_context=False, include_input=False)[0]
            raise self.refusal(first["msg"], first["loc"]) from None
        if cause := inconsistency(str(self.entry.key), pin):
            raise self.refusal(cause)
        return pin

    def plain(self, item: Item, path: KeyPath) -> object:
        if isinstance(item.value, tuple):
            return [self.plain(child, (*path, child.key)) for child in item.value]
        if not isinstance(item.value, list):
            return item.value
        children: dict[str, Item] = {}
        for child in item.value:
            if (twin := children.setdefault(child.key, child)) is not child:
                cause = f"duplicate key; it is also on line {self.side.place(twin.line).line}"
                raise self.refusal(cause, (*path, child.key))
        return {key: self.plain(child, (*path, key)) for key, child in children.items()}

    def refusal(self, cause: str, path: KeyPath = ()) -> BadInput:
        item = self.entry
        for key in path:
            children = item.value if isinstance(item.value, list | tuple) else ()
            item = {child.key: child for child in children}.get(key, item)
        name = ".".join(map(str, (self.section.key, self.entry.key, *path)))
        fix = _PIN_AGAIN.format(self.side.place(self.entry.line).line)
        return BadInput.at(self.side.place(item.line, name), cause, fix)
