"""Read YAML as text, lists and maps that remember where they were written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path

import yaml

from sparkform.spec.problems import BadInput, KeyPath, Place, Problem
from sparkform.spec.typography import first_suspect

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000
# Text counts once more for each this many letters, since aliases and long keys multiply it.
LETTERS_A_VALUE = 256
_NULLS = {"", "~", "null", "Null", "NULL"}
# YAML takes it for a letter, where its writer sees indentation or the space after a colon.
_STRAY_SPACE = re.compile(r"(^|[:-])\xa0|\xa0$")
# What a number would not give back as it was written, such as 007 or 1.10, stays text.
_TYPED = re.compile(r"[Tt]rue|TRUE|[Ff]alse|FALSE|-?(0|[1-9][0-9]{0,17})(\.([0-9]{0,14}[1-9]|0))?")
# A line that git leaves in a file that it could not merge.
_CONFLICT_MARKER = re.compile(rb"^(\xef\xbb\xbf)?([<|=>])\2{6,99}( .*)?\r?$", re.MULTILINE)
_SPLIT = "move shared keys to group_data/"
_RETYPE = "the file has no-break spaces, as pasted from a web page; retype them"


@dataclass(frozen=True)
class Element:
    value: str | list[Element] | dict[str, Element] | None
    place: Place
    is_quoted: bool = False
    # Nothing at all was written, not even `null`.
    is_bare: bool = False
    # What its key was given again, further down in the same map.
    repeats: tuple[Element, ...] = ()

    def plain(self) -> object:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return self.value

    def typed(self, words: re.Pattern[str] = _TYPED) -> object:
        """Give it as `plain` does, but with bare true, false and numbers as what they say."""
        if isinstance(self.value, dict):
            return {key: child.typed(words) for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.typed(words) for child in self.value]
        if self.is_quoted or not self.value or not words.fullmatch(self.value):
            return self.value
        return yaml.load(self.value, yaml.CSafeLoader)

    @property
    def entries(self) -> dict[str, Element]:
        return self.value if isinstance(self.value, dict) else {}

    def locate(self, path: KeyPath) -> Place:
        """Where the deepest part of `path` that exists was written."""
        if path and isinstance(self.value, dict) and path[0] in self.value:
            return self.value[str(path[0])].locate(path[1:])
        if path and isinstance(self.value, list) and path[0] in range(len(self.value)):
            return self.value[int(path[0])].locate(path[1:])
        return self.place


def read_document(path: Path, label: str, problems: list[Problem]) -> Element:
    """Raises BadInput if the file cannot be parsed; lesser faults are added to `problems`."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
        raise BadInput.at(Place(label), cause, "check the path") from None
    if len(content) > MAX_BYTES:
        raise BadInput.at(Place(label, content.count(b"\n") + 1), "is larger than 1 MiB", _SPLIT)
    if place := first_conflict(content, label):
        fix = "keep what you want of each side, and delete the <<<<<<<, ======= and >>>>>>> lines"
        raise BadInput.at(place, "has git conflict markers, from an unfinished merge", fix)
    return parse_document(content, label, problems, MAX_VALUES)


def inline(*values: object) -> str:
    """Write them as inside a list, where YAML quotes whatever could be misread anywhere."""
    text = yaml.safe_dump(list(values), default_flow_style=True, sort_keys=False, width=inf)
    return text.strip()[1:-1]


def first_conflict(content: bytes, label: str) -> Place | None:
    marker = _CONFLICT_MARKER.search(content)
    return Place(label, content.count(b"\n", 0, marker.start()) + 1) if marker else None


def parse_document(
    content: bytes, label: str, problems: list[Problem], most_values: int
) -> Element:
    try:
        return _Reader(content, label, problems, most_values).document()
    except yaml.reader.ReaderError as error:
        place = Place(label, content.count(b"\n", 0, error.position) + 1)
        raise BadInput.at(place, f"is not plain text: {error.reason}", "save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, label, content) from None


class _Reader:
    """Works on events, so that limits apply before anything is expanded."""

    def __init__(self, content: bytes, label: str, problems: list[Problem], most: int) -> None:
        self.events: Iterator[yaml.Event] = yaml.parse(content, yaml.CBaseLoader)
        self.label, self.problems, self.most_values = label, problems, most
        self.anchors: dict[str | None, tuple[Element, int, int]] = {}
        self.values = self.deepest = 0

    def document(self) -> Element:
        root = Element(None, Place(self.label, 1))
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self.node(event, "", 0)
                if root.value is not None and node.value is not None:
                    raise BadInput.at(node.place, "a second document starts", "remove the `---`")
                root = root if node.value is None else node
        return root

    def node(self, event: yaml.Event, key: str, depth: int) -> Element:
        place = Place(self.label, event.start_mark.line + 1 if event.start_mark else 0, key)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise BadInput.at(place, "this `*` names no earlier `&` anchor", "quote the value")
            node, size, height = self.anchors[event.anchor]
            self.count(size, depth + height, place)
            return replace(node, place=place)
        values_before, deepest_before, self.deepest = self.values, self.deepest, depth
        self.count(1 + len(getattr(event, "value", "")) // LETTERS_A_VALUE, depth, place)
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise BadInput.at(place, "YAML tags (`!`) have no meaning here", "quote the value")
        if isinstance(event, yaml.ScalarEvent):
            if not event.style and _STRAY_SPACE.search(event.value):
                raise BadInput.at(Place(self.label, place.line), "has a no-break space", _RETYPE)
            is_null = not event.style and event.value in _NULLS
            value = None if is_null else event.value
            node = Element(value, place, bool(event.style), is_bare=is_null and not event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = enumerate(self.children())
            node = Element([self.node(e, f"{key}[{i}]", depth + 1) for i, e in items], place)
        else:
            node = Element(self.mapping(key, depth), place)
        if anchor := getattr(event, "anchor", None):
            self.anchors[anchor] = node, self.values - values_before, self.deepest - depth
        self.deepest = max(self.deepest, deepest_before)
        return node

    def mapping(self, key: str, depth: int) -> dict[str, Element]:
        own: dict[str, Element] = {}
        inherited: dict[str, Element] = {}
        for event in self.children():
            heading = self.node(event, key, depth + 1)
            if not isinstance(name := heading.value, str):
                raise BadInput.at(heading.place, "a key must be text", "quote it")
            place = Place(self.label, heading.place.line, f"{key}.{name}" if key else name)
            child = replace(self.node(next(self.events), place.key, depth + 1), place=place)
            if name == "<<":
                for base in child.value if isinstance(child.value, list) else [child]:
                    if not isinstance(base.value, dict):
                        raise BadInput.at(place, "`<<` merges maps only", "name a map's anchor")
                    inherited |= {k: v for k, v in base.value.items() if k not in inherited}
            elif name in own:
                cause = f"duplicate key; it is also on line {own[name].place.line}"
                self.problems.append(Problem(place, cause, "keep one, or join the two"))
                own[name] = replace(own[name], repeats=(*own[name].repeats, child))
            else:
                own[name] = child
        return inherited | own

    def children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def count(self, values: int, depth: int, place: Place) -> None:
        self.values += values + len(place.key) // LETTERS_A_VALUE
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise BadInput.at(place, f"is nested more than {MAX_DEPTH} deep", "flatten it")
        if self.values > self.most_values:
            cause = f"the file expands to more than {self.most_values} keys and values"
            raise BadInput.at(Place(self.label, place.line), cause, _SPLIT)


def _syntax_error(error: yaml.MarkedYAMLError, label: str, content: bytes) -> BadInput:
    # The line itself is never shown: it may hold a pasted secret.
    line = error.problem_mark.line if error.problem_mark else 0
    text = b"".join(content.splitlines()[line : line + 1])
    if b"\t" in text:
        fix = "indent with spaces, not tabs"
    elif "\N{NO-BREAK SPACE}".encode() in content:
        fix = _RETYPE
    elif found := first_suspect(text.decode(errors="replace")):
        fix = f"retype the {found}, as pasted from a page; or check the indentation and brackets"
    elif b"${" in text:
        fix = "sparkform fills in no `${NAME}`; for a secret or under `env`, write {env: NAME}"
    elif text.startswith(b"```"):
        fix = "remove the ``` lines, which belong to Markdown"
    elif b"@" in text:
        fix = 'quote a word that starts with @, as in "@local"'
    else:
        fix = "check the indentation and brackets here and just above; quote text that has `: `"
    return BadInput.at(Place(label, line + 1), f"not valid YAML: {error.problem}", fix)
