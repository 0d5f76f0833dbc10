"""Parse a lock's YAML within limits, keeping each value's line and any key that is there twice."""

from typing import Any, NamedTuple

import yaml

from sparkform.lock.conflict import RESTORE, Side
from sparkform.spec.document import MAX_DEPTH
from sparkform.spec.problems import BadInput

MAX_VALUES = 500_000
# A longer word is no number, and reading it as one would be slow.
_MAX_DIGITS = 32


class Item(NamedTuple):
    # Its key in a map, or its index in a list.
    key: str | int
    line: int
    # A scalar; or the items of a map as a list, or those of a list as a tuple.
    value: Any
    # How many keys and values it holds.
    size: int


def parse(side: Side) -> Item:
    reader = _Reader(side)
    try:
        return reader.document()
    except yaml.reader.ReaderError as error:
        line = reader.content.count(b"\n", 0, error.position) + 1
    # ValueError is for a word that only looks like a date or a number.
    except (yaml.YAMLError, ValueError) as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else reader.line
    raise BadInput.at(side.place(line), "not valid YAML", RESTORE)


class _Reader:
    """Works on events, since a tree of PyYAML's nodes takes a hundred times its text."""

    def __init__(self, side: Side) -> None:
        self.side, self.content = side, b"".join(side.pieces)
        self.loader = yaml.CSafeLoader(self.content)
        self.values, self.line = 0, 1

    def document(self) -> Item:
        root = None
        while event := self.loader.get_event():
            if isinstance(event, yaml.NodeEvent):
                item = self.item(event, "", 0)
                if root:
                    raise self.refusal("has a second document", item.line)
                root = item
        return root or Item("", 1, None, 0)

    def item(self, event: Any, key: str | int, depth: int, key_line: int = 0) -> Item:
        self.line = line = event.start_mark.line + 1
        before, self.values = self.values, self.values + 1
        if self.values > MAX_VALUES:
            raise self.refusal(f"passes the limit of {MAX_VALUES} keys and values", line)
        if isinstance(event, yaml.AliasEvent) or event.tag:
            raise self.refusal("has a YAML alias or tag, which sparkform never writes", line)
        if isinstance(event, yaml.ScalarEvent):
            return Item(key, key_line or line, self.scalar(event), 1)
        if depth >= MAX_DEPTH:
            raise self.refusal(f"is nested more than {MAX_DEPTH} deep", line)
        items: list[Item] = []
        is_map = isinstance(event, yaml.MappingStartEvent)
        while not isinstance(event := self.loader.get_event(), yaml.CollectionEndEvent):
            item = self.item(event, len(items), depth + 1)
            if is_map and not isinstance(item.value, str):
                raise self.refusal("has a key that is not text", item.line)
            if is_map:
                item = self.item(self.loader.get_event(), item.value, depth + 1, item.line)
            items.append(item)
        return Item(key, key_line or line, items if is_map else tuple(items), self.values - before)

    def scalar(self, event: yaml.ScalarEvent) -> object:
        if len(event.value) > _MAX_DIGITS:
            return event.value
        tag = self.loader.resolve(yaml.ScalarNode, event.value, event.implicit)
        construct = self.loader.yaml_constructors.get(tag)
        return (
            construct(self.loader, yaml.ScalarNode(tag, event.value)) if construct else event.value
        )

    def refusal(self, cause: str, line: int) -> BadInput:
        return BadInput.at(self.side.place(line), cause, RESTORE)
