"""How large a fleet may be. Each limit is far above any real one, and applies before the work."""

import re
from collections.abc import Sequence

from sparkform.spec.document import LETTERS_A_VALUE, MAX_VALUES, Node
from sparkform.spec.problems import BadInput, Invalid, Place

MAX_HOSTS = MAX_LINKS = 4096
MAX_SERVICES = 50_000
MAX_HOST_SERVICES = 1000
# In all the files as they are written, and in all the hosts with their groups' files.
MAX_WRITTEN_VALUES = 300_000
MAX_MERGED_VALUES = 1_000_000
MAX_ITEMS = MAX_SHARDS = 4096
_SHARDS = re.compile(r"-\d{5}-of-(\d{5})\.gguf$", re.IGNORECASE)
_SEPARATOR = re.compile(r"[\s,]")


class Tally:
    """Counts what a fleet would hold once merged, since each host repeats its groups' files."""

    def __init__(self) -> None:
        self.file_sizes: dict[str, int] = {}
        self.written = self.merged = self.services = 0

    def add_file(self, file: Node) -> None:
        self.file_sizes[file.place.file] = size = _size(file)
        self.written += size
        _check(self.written, MAX_WRITTEN_VALUES, "values in the fleet's files", file.place)

    def add_host(self, entry: Node, files: Sequence[Node]) -> None:
        size = _size(entry) + sum(self.file_sizes.get(file.place.file, 1) for file in files)
        layers = [file.entries.get(key) for file in (*files, entry) for key in ("services", "apps")]
        services = len({name for layer in layers if layer for name in layer.entries})
        self.merged += size
        self.services += services
        _check(services, MAX_HOST_SERVICES, "services on one host", entry.place)
        _check(self.services, MAX_SERVICES, "services, counted on each host", entry.place)
        _check(size, MAX_VALUES, "values in one host and its groups", entry.place)
        what = "values, with each group's counted for each of its hosts"
        _check(self.merged, MAX_MERGED_VALUES, what, entry.place)


def too_many(limit: int, what: str) -> Invalid:
    fix = "remove some, or divide the fleet among inventories"
    return Invalid(f"passes the limit of {limit} {what}", fix)


def refuse_past(limit: int, what: str, nodes: Sequence[Node]) -> None:
    """Raise BadInput at the first node that is one too many."""
    if len(nodes) > limit:
        _check(len(nodes), limit, what, nodes[limit].place)


def check_length(value: object) -> None:
    if isinstance(value, list | tuple) and len(value) > MAX_ITEMS:
        raise Invalid(f"passes the limit of {MAX_ITEMS} items in a list", "remove some")


def shard_count(name: str) -> int:
    """Count the files of the model that a GGUF file belongs to, by its name."""
    count = int(match[1]) if (match := _SHARDS.search(name)) else 1
    if count > MAX_SHARDS:
        fix = "check the name, or join the shards with `llama-gguf-split --merge`"
        raise Invalid(f"{name} passes the limit of {MAX_SHARDS} shards", fix)
    return max(count, 1)


def _check(count: int, limit: int, what: str, place: Place) -> None:
    if count > limit:
        error = too_many(limit, what)
        raise BadInput.at(place, error.cause, error.fix)


def _size(node: Node, is_item: bool = False) -> int:
    if isinstance(node.value, dict):
        return 1 + sum(len(key) // LETTERS_A_VALUE + _size(n) for key, n in node.value.items())
    if isinstance(node.value, list):
        return 1 + sum(_size(item, is_item=True) for item in node.value)
    text = node.value or ""
    # A key's text may stand for a list.
    return 1 + len(text) // LETTERS_A_VALUE + (0 if is_item else len(_SEPARATOR.findall(text)))
