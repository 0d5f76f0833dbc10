"""Put pydantic's findings in a fleet owner's words."""

from collections.abc import Iterator
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sparkform.spec.document import Element
from sparkform.spec.host import Host
from sparkform.spec.problems import Invalid, KeyPath, Problem, suggest
from sparkform.spec.service import Service
from sparkform.spec.typography import first_suspect

_MAP = (
    "expected a map",
    "write `key: value` pairs, indented below it, with a space after each colon",
)
_NUMBER = "expected a number", "write digits only"
_MEANINGS = {
    "dict_type": _MAP,
    "model_type": _MAP,
    "tuple_type": ("expected a list", "write it like [a, b]"),
    "string_type": ("expected text", "give one value, in quotes if it has `: `, `{` or `[`"),
    "string_too_short": ("is empty", "give a value, or remove the key"),
    "bool_parsing": ("expected true or false", "write one of them"),
    "bool_type": ("expected true or false", "write one of them"),
    "int_parsing": _NUMBER,
    "int_type": _NUMBER,
    "float_parsing": _NUMBER,
    "float_type": _NUMBER,
    "ip_v4_network": ("expected an IPv4 subnet", "write it like 192.168.100.0/24"),
}
_BOUNDS = {"ge": "at least", "gt": "more than", "le": "at most"}
# What other tools call these keys.
_FOREIGN_KEYS = {
    "ctx_size": "context",
    "ctx": "context",
    "max_model_len": "context",
    "gpu_memory_utilization": "memory",
    "memory_max": "memory",
    "served_model_name": "alias",
    "host": "listen",
    "ip": "address",
    "hostname": "address",
    "commit": "ref",
    "tag": "ref",
    "branch": "ref",
}


def explain(error: ValidationError, schema: type[BaseModel], node: Element) -> Iterator[Problem]:
    for details in error.errors(include_url=False):
        invalid = _reword(details, schema)
        cause = invalid.cause
        text = details["loc"][-1] if details["type"] == "extra_forbidden" else details["input"]
        if isinstance(text, str) and not invalid.at and (found := first_suspect(text)):
            cause += f"; it has a pasted {found}"
        yield Problem(node.locate(details["loc"] + invalid.at), cause, invalid.fix)


def _reword(details: ErrorDetails, schema: type[BaseModel]) -> Invalid:
    context, path = details.get("ctx", {}), details["loc"]
    if isinstance(own := context.get("error"), Invalid):
        return own
    if details["type"] == "extra_forbidden":
        return Invalid("unknown key", _key_advice(str(path[-1]), _section_at(schema, path[:-1])))
    if details["type"] == "missing":
        return Invalid(f"`{path[-1]}` is missing", f"add `{path[-1]}:`")
    for bound, words in _BOUNDS.items():
        if bound in context:
            return Invalid("is out of range", f"make it {words} {context[bound]}")
    return Invalid(*_MEANINGS.get(details["type"], (details["msg"], "correct the value")))


def _key_advice(key: str, section: type[BaseModel]) -> str:
    known = section.model_fields
    if ":" in key:
        return "put a space after the colon"
    if (ours := _FOREIGN_KEYS.get(key.replace("-", "_"))) in known:
        return f"did you mean `{ours}`?"
    if section is Host and key in Service.model_fields:
        return "it belongs to a service; indent it under `services: NAME:`"
    if section is Service and key in Host.model_fields:
        return "it belongs to the host; move it out of the service"
    if section is Host and key in ("hosts", "links"):
        return "it belongs at the top of the inventory"
    return suggest(key, known)


def _section_at(schema: type[BaseModel], path: KeyPath) -> type[BaseModel]:
    """The model that owns the keys at `path`."""
    if not path:
        return schema
    annotation = schema.model_fields[str(path[0])].annotation
    inner = _section_in(annotation) or schema
    is_collection = getattr(annotation, "__origin__", None) in (dict, tuple)
    return _section_at(inner, path[2:] if is_collection else path[1:])


def _section_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
