"""Read and write inventories/NAME.lock."""

from pathlib import Path

import yaml
from pydantic import ValidationError

from sparkform.agent.system import format_size, write_file
from sparkform.lock.pins import FORMAT, Lock
from sparkform.spec.document import MAX_DEPTH
from sparkform.spec.problems import BadInput, Place
from sparkform.spec.scalars import MIB

MAX_BYTES = 16 * MIB
_HEADING = "# Written by sparkform. Commit it; move a pin with `sparkform lock --upgrade`.\n"
_RESTORE = "restore it from version control, or delete it and run `sparkform lock`"


def lock_path(inventory: Path) -> Path:
    return inventory.with_suffix(".lock")


def read_lock(inventory: Path) -> Lock:
    path = lock_path(inventory)
    if not path.exists():
        return Lock()
    stored = _read_yaml(path)
    version = stored.pop("format", None) if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT:
        cause = f"has format {version}, and this sparkform reads up to {FORMAT}"
        raise BadInput.at(Place(str(path)), cause, "upgrade sparkform")
    if version != FORMAT:
        raise _damaged(Place(str(path)), "is not a lock file: it has no `format`")
    try:
        return Lock.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        place = Place(str(path), key=".".join(map(str, first["loc"])))
        raise _damaged(place, first["msg"]) from None


def write_lock(inventory: Path, lock: Lock) -> bool:
    """Whether the file changed."""
    if lock_path(inventory).exists() and read_lock(inventory) == lock:
        return False
    stored = {"format": FORMAT} | lock.model_dump(mode="json", exclude_defaults=True)
    text = yaml.dump(
        stored, Dumper=yaml.CSafeDumper, sort_keys=False, default_flow_style=None, width=100
    )
    write_file(lock_path(inventory), _HEADING + text)
    return True


def _read_yaml(path: Path) -> object:
    if path.stat().st_size > MAX_BYTES:
        raise _damaged(Place(str(path)), f"is larger than {format_size(MAX_BYTES)}")
    content = path.read_bytes()
    try:
        _check_structure(content, str(path))
        return yaml.load(content, yaml.CSafeLoader)
    # ValueError is for a word that only looks like a date or a number.
    except (yaml.YAMLError, ValueError) as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else 0
        raise _damaged(Place(str(path), line), "not valid YAML; is a merge unfinished?") from None


def _check_structure(content: bytes, label: str) -> None:
    """Before anything is built, since aliases and nesting can cost far more than their text."""
    depth = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            cause = f"is nested more than {MAX_DEPTH} deep"
        elif isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None):
            cause = "has a YAML alias or tag, which sparkform never writes"
        else:
            continue
        raise _damaged(Place(label, event.start_mark.line + 1 if event.start_mark else 0), cause)


def _damaged(place: Place, cause: str) -> BadInput:
    return BadInput.at(place, cause, _RESTORE)
