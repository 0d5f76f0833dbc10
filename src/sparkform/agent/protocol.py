"""The requests that a controller sends to the agent, and their form as JSON."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from importlib import import_module
from traceback import format_exc
from types import NoneType, UnionType
from typing import Any, Generic, TypeVar, cast, dataclass_transform, get_args, get_origin

from sparkform.agent.system import Failure, Json

# Raise it with any change to a request or a reply, and in each release that changes the agent.
VERSION = 4
R = TypeVar("R")


class Malformed(Failure):
    """Its message names the field and never the value, which may be a secret."""


@dataclass_transform(field_specifiers=(field,))
class Data:
    """Each subclass is a dataclass that `encode` and `decode` can carry."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(cls)


class Message(Data):
    """Travels with the name of its class."""


class Request(Message, Generic[R]):
    """A short piece of work on a host that the run holds."""

    # A host that takes longer over it is given up.
    limit_seconds = 300
    # Its reply is left out of the output, however verbose that is.
    is_private = False

    def run(self) -> R:
        raise NotImplementedError


class Query(Request[R]):
    """A request that changes nothing, and so needs neither the deploy lock nor an installation."""

    limit_seconds = 80


class Outcome(Data):
    # Encoded. `result_of` gives it its type.
    result: Any = None
    error: str | None = None
    log: str = ""
    # The error is a fault of sparkform's own, and the log is its traceback.
    crashed: bool = False


def attempt(work: Callable[[], object]) -> Outcome:
    try:
        return Outcome(encode(work()))
    except Failure as failure:
        return Outcome(error=str(failure), log=failure.log)
    except OSError as error:
        return Outcome(error=str(error))
    except Exception as error:
        cause = f"sparkform's agent crashed: {type(error).__name__}: {error}"
        return Outcome(error=cause, log=format_exc(), crashed=True)


def result_of(work: Callable[..., R], outcome: Outcome) -> R:
    """Check an outcome's result against the return type of the `run` method that gave it."""
    return cast(R, _decode(work.__annotations__["return"], outcome.result, "the reply", True))


def encode(value: Any, *, for_comparing: bool = False) -> Any:
    """`for_comparing` leaves out the fields that are declared with `compare=False`."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Data):
        kind = f"{type(value).__module__}:{type(value).__name__}"
        names = [f.name for f in fields(cast(Any, value)) if f.compare or not for_comparing]
        tag = {"type": kind} if isinstance(value, Message) else {}
        value = tag | {name: getattr(value, name) for name in names}
    if isinstance(value, dict):
        return {str(k): encode(v, for_comparing=for_comparing) for k, v in value.items()}
    if isinstance(value, list | tuple | set):
        items = sorted(value) if isinstance(value, set) else value
        return [encode(item, for_comparing=for_comparing) for item in items]
    # A path or an address.
    return str(value)


def decode(kind: type[R], value: object, *, strict: bool = True) -> R:
    """Raises Malformed unless `value` has that type. Stored data need not be `strict` on keys."""
    return cast(R, _decode(kind, value, kind.__name__, strict))


def _decode(hint: Any, value: Any, place: str, strict: bool) -> Any:
    hint = NoneType if hint is None else hint
    if hint is Any or (type(value) is hint and hint not in (list, dict)):
        return value
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind is UnionType:
        faults = []
        for choice in inner:
            try:
                return _decode(choice, value, place, strict)
            except Malformed as fault:
                faults.append(fault)
        raise faults[0]
    if kind is dict and isinstance(value, dict):
        return {inner[0](k): _decode(inner[1], v, f"{place}[]", strict) for k, v in value.items()}
    if kind in (list, set, tuple) and isinstance(value, list):
        hints = inner if kind is tuple and ... not in inner else inner[:1] * len(value)
        if len(hints) == len(value):
            pairs = zip(hints, value, strict=True)
            return kind(_decode(each, item, f"{place}[]", strict) for each, item in pairs)
    elif issubclass(kind, Data) and isinstance(value, dict):
        return _decode_fields(kind, dict(value), place, strict)
    elif (kind, type(value)) == (float, int):
        return float(value)
    elif kind.__module__.startswith(("pathlib", "ipaddress")) and isinstance(value, str):
        return kind(value)
    raise Malformed(f"{place} is not {kind.__name__}")


def _decode_fields(kind: Any, value: Json, place: str, strict: bool) -> Any:
    if issubclass(kind, Message):
        kind = _class_named(str(value.pop("type", "")), kind)
        place = kind.__name__
    hints = {known.name: known.type for known in fields(kind)}
    if strict and (unknown := value.keys() - hints.keys()):
        raise Malformed(f"{place} has no field {min(unknown)}")
    given = {k: _decode(hints[k], value[k], f"{place}.{k}", strict) for k in hints if k in value}
    try:
        return kind(**given)
    except TypeError as error:
        raise Malformed(f"{place} is incomplete: {error}") from None


def _class_named(name: str, base: type) -> type:
    module, _, own = name.partition(":")
    try:
        found = getattr(import_module(module), own) if module.startswith("sparkform.") else None
    except (ModuleNotFoundError, AttributeError):
        found = None
    if not isinstance(found, type) or not issubclass(found, base):
        raise Malformed(f"the agent has no {base.__name__} named {name}")
    return found
