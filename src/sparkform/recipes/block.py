"""Write a service as YAML, below the notes on what was changed."""

import re
from collections.abc import Iterable, Mapping
from math import inf
from textwrap import indent, wrap

import yaml

from sparkform.recipes.command import grouped
from sparkform.spec import Service
from sparkform.spec.document import inline
from sparkform.spec.references import LITERAL, objection

_NUMBERS = "port", "context", "slots", "ubatch"


def block_of(name: str, keys: Mapping[str, object], notes: Iterable[str]) -> str:
    comments = "".join(map(_comment, dict.fromkeys(notes)))
    body = "".join(_entry(key, keys[key]) for key in Service.model_fields if key in keys)
    return f"services:\n  {inline(name)}:\n{indent(comments + body, '    ')}"


def _comment(note: str) -> str:
    # A line break in a recipe's text must not end the comment.
    text = "".join(letter if letter.isprintable() else " " for letter in note)
    lines = wrap(text, 92, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)
    return "".join(f"# {line}\n" for line in lines)


def _entry(key: str, value: object) -> str:
    if key in ("args", "command") and isinstance(value, list):
        groups = ([_as_text(word, key) for word in group] for group in grouped(value))
        lines = "".join(f"  {inline(*group)},\n" for group in groups)
        return f"{key}: [\n{lines}]\n"
    if key == "env" and isinstance(value, dict):
        value = {name: _as_text(text, key, name) for name, text in value.items()}
    value = _as_text(value, key)
    if key not in ("env", "mods") and isinstance(value, dict | list):
        return f"{key}: {inline(value)}\n"
    if key in _NUMBERS and re.fullmatch(r"[0-9]+", str(value)):
        value = int(str(value))
    return yaml.safe_dump({key: value}, sort_keys=False, width=inf)


def _as_text(value: object, *keys: str) -> object:
    """The recipe's own launcher passes it on unchanged, though it looks like a reference."""
    is_doubted = isinstance(value, str) and objection(value, ("services", "", *keys))
    return {LITERAL: value} if is_doubted else value
