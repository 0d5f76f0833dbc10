"""Find a pin that sparkform cannot have written under its key, as after an edit or a bad merge."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from sparkform.lock.gguf_names import quant_of, role_of, shards_of
from sparkform.lock.pins import PARTS, ImagePin, ModelPin, Pin, SourcePin
from sparkform.lock.snapshots import missing_weights
from sparkform.spec.problems import Invalid

_PART = re.compile(rf" \(({'|'.join(PARTS)})\)$")
_COMMIT = re.compile(r"@([0-9a-fA-F]{40})$")


def inconsistency(key: str, pin: Pin) -> str | None:
    """Give the cause, if there is one."""
    if isinstance(pin, ModelPin):
        try:
            return _of_model(key, pin)
        except Invalid as error:
            return error.cause
    if isinstance(pin, SourcePin):
        if key.startswith(("archive:", "prebuilt:")):
            return None if pin.file and not pin.commit else "must have a `file`, and no `commit`"
        return "must have a `commit`, and no `file`" if pin.file else _of_commit(key, pin.commit)
    if isinstance(pin, ImagePin) and key.partition("@")[2] not in ("", pin.digest):
        return "has another digest than its key names"
    return None


def _of_model(key: str, pin: ModelPin) -> str | None:
    model, is_snapshot = _PART.sub("", key), key.endswith((" (snapshot)", " (mistral)"))
    names = [file.name for file in pin.files]
    present = set(names)
    if len(present) < len(names):
        return "lists one file twice"
    if not is_snapshot:
        shards = shards_of(names[0])
        if missing := next((shard for shard in shards if shard not in present), None):
            return f"lacks the shard {missing}"
        if names != shards:
            return "its files are not the shards of one model, in order"
        if (pin.shape is None) == (pin.unreadable is None):
            return "must have one of `shape` and `unreadable`"
    source, _, choice = model.partition(":")
    if source == "file":
        is_named = is_snapshot or names == shards_of(PurePosixPath(choice).name)
        return None if is_named else f"holds {names[0]}, which is not the file that its key names"
    # A drafter may be of another quant than the model that it lies beside.
    is_drafter = " (draft" in key and role_of(names[0]) != "gguf"
    if choice and not is_drafter and not _is_chosen(choice, names):
        return f"holds {names[0]}, which is not the {choice} that its key names"
    if is_snapshot and not choice and (missing := missing_weights(names)):
        return f"lacks the shard {missing}"
    return _of_commit(source, pin.commit)


def _is_chosen(choice: str, names: list[str]) -> bool:
    """A key has a quant, or `files` joined by commas, which a name or a glob may hold too."""
    if quant_of(names[0]) in (choice, f"UD-{choice}"):
        return True
    present = set(names)
    if "," in choice and ("[" in choice or any("," in name for name in names)):
        return True
    patterns = set(choice.split(",")) - present
    return all(any(fnmatchcase(name, pattern) for name in names) for pattern in patterns)


def _of_commit(source: str, commit: str | None) -> str | None:
    if commit is None:
        return "has no `commit`"
    named = _COMMIT.search(source)
    return "has another commit than its key names" if named and named[1].lower() != commit else None
