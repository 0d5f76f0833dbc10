"""Turn the text that people write into typed values."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
)

from sparkform.spec.problems import Invalid, suggest
from sparkform.spec.words import parse_words

MIB = 2**20
GIB = 2**30
_NUMBER = r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})"
_GAP = "[ ._-]*"
_UNITS = {"b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = rf"{_NUMBER} ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?) ?"
# What no argv can hold, and what systemd would silently drop as invalid UTF-8.
_UNPASSABLE = re.compile(
    "[\0\ud800-\udfff\ufdd0-\ufdef"
    + "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
    + "]"
)


class Section(BaseModel):
    """Descriptions go to editors and to docs/reference.md. "Default: " starts one in words."""

    model_config = ConfigDict(
        defer_build=True, frozen=True, extra="forbid", hide_input_in_errors=True
    )


@dataclass(frozen=True)
class LocalPath:
    """A path on the controller. The lock knows it as written, so that a fleet folder can move."""

    path: Path
    written: str = field(compare=False)


def choice(*names: str, **synonyms: str) -> BeforeValidator:
    def fold(word: str) -> str:
        # A mark before or after the word is a slip, and no other spelling.
        return re.sub(r"(?<=[a-z0-9])[\s._-]+(?=[a-z0-9])", "", word.strip().lower())

    meanings = {fold(word): name for word, name in ({n: n for n in names} | synonyms).items()}

    def parse(value: object) -> str:
        if fold(str(value)) not in meanings:
            raise Invalid(f"`{value}` is not a known value", suggest(str(value), names))
        return meanings[fold(str(value))]

    # The same for editors, whose patterns have no flag for ignoring case.
    spelt = (_GAP.join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in w) for w in meanings)
    forms = [{"enum": list(names)}, {"type": "string", "pattern": f"^({'|'.join(spelt)})$"}]
    written = Annotated[Any, WithJsonSchema({"anyOf": forms})]
    return BeforeValidator(parse, json_schema_input_type=written)


def matching(pattern: str, what: str, fix: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise Invalid(f"{text!a} is not {what}", fix)
        return text

    return AfterValidator(check)


def parse_count(value: object) -> int:
    text = str(value).strip()
    if re.fullmatch(r"\d{1,3}([,_ ]\d{3}){1,3}", text):
        text = re.sub(r"\D", "", text)
    if not (match := re.fullmatch(r"(\d{1,12})\s*([km]?)", text, re.IGNORECASE)):
        raise Invalid(f"`{value}` is not a whole number", "write it like 8192 or 32k")
    return int(match[1]) * _UNITS.get(match[2].lower(), 1)


def parse_size(value: object) -> int:
    if isinstance(value, int):
        return value
    match = re.fullmatch(rf"{_NUMBER}\s*([a-z]*)", str(value).strip().lower())
    if match and match[2] in _UNITS:
        return int(Decimal(match[1]) * _UNITS[match[2]])
    if match and not match[2]:
        if not Decimal(match[1]):
            return 0
        raise Invalid(f"`{value}` has no unit", f"write `{value} GiB` or `{value} GB`")
    raise Invalid(f"`{value}` is not a size", "write it like `70 GB` or `7.5 GiB`")


def parse_fraction(value: object) -> float:
    match = re.fullmatch(rf"{_NUMBER}\s*(%?)", str(value).strip())
    fraction = float(match[1]) / (100 if match[2] else 1) if match else 0
    if not 0 < fraction <= 1:
        raise Invalid(f"`{value}` is not a fraction", "write it like 0.7 or 70%, at most 1")
    return fraction


def _parse_share(value: object) -> int | float:
    if isinstance(value, int) and value > 1:
        return value
    match = re.fullmatch(rf"{_NUMBER}\s*(%?)", str(value).strip())
    if match and (match[2] or float(match[1]) <= 1):
        return parse_fraction(value)
    if not (size := parse_size(str(value))):
        raise Invalid("no engine runs in no memory", "write a size such as `70 GiB`")
    return size


def parse_duration(value: object) -> int:
    """In seconds; 0 for `never`."""
    if (text := str(value).strip().lower()) == "never":
        return 0
    parts = re.findall(_SPAN, text) if re.fullmatch(f"(?:{_SPAN}){{1,4}}", text) else []
    seconds = sum(Decimal(number) * _SECONDS[unit[0]] for number, unit in parts)
    if seconds < 1:
        raise Invalid(f"`{value}` is not a length of time", "write it like 90s, 30m, 2h or never")
    return int(seconds)


def check_text(text: str) -> str:
    if found := _UNPASSABLE.search(text):
        raise Invalid(f"the character {found[0]!a} cannot be passed to a program", "remove it")
    return text


def listed(value: object) -> object:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def parse_local_path(value: object, info: ValidationInfo) -> LocalPath:
    if isinstance(value, LocalPath):
        return value
    if not isinstance(value, str | Path) or not value:
        raise Invalid("expected a path", "write it like models/tiny.gguf")
    folder = (info.context or {}).get("folder", Path.cwd())
    try:
        return LocalPath(folder / Path(check_text(str(value))).expanduser(), str(value))
    except RuntimeError:
        raise Invalid(f"`{value}` names no user's home", "write it like ~/models") from None


def _check_host_path(text: str) -> str:
    path = PurePosixPath(text)
    if not (path.is_absolute() or path.parts[:1] == ("~",)) or ".." in path.parts:
        raise Invalid(f"`{text}` is not a full path on the host", "start with / or ~/, without ..")
    if not text.isprintable() or re.search(r"""["'\\]""", text) or text != text.strip():
        raise Invalid(f"a unit cannot name {text!r}", "avoid quotes, backslashes and line breaks")
    return str(path)


def check_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]+", text):
        raise Invalid("not an HTTP address", "write it like http://name:3128")
    return text.rstrip("/")


def check_open_url(text: str) -> str:
    # Not only before the first slash: a password may hold one.
    if "@" in text:
        fix = "for `proxy`, write {env: NAME} and put the address there; for a Hub, use `token`"
        raise Invalid("a login must not be written in the YAML", fix)
    return check_url(text)


_AMOUNT = WithJsonSchema({"type": ["number", "string"], "pattern": r"^\s*[0-9.]"})
NONE = Annotated[str, WithJsonSchema({"type": "string", "pattern": "^[nN][oO][nN][eE]$"})]
Text = Annotated[str, AfterValidator(check_text)]
Name = Annotated[
    str,
    matching(
        r"[A-Za-z0-9][\w.-]{0,62}",
        "a usable name",
        "use up to 63 letters, digits, `.`, `_` and `-`, starting with a letter or digit",
    ),
]
Variable = Annotated[str, matching(r"[A-Za-z_]\w*", "a variable's name", "write it like MY_KEY")]
Health = Annotated[str, matching(r"/[!-~]*", "a path", "write it like /metrics")]
Package = Annotated[
    str, matching(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", "an apt package", "write it like nvtop")
]
Count = Annotated[int, BeforeValidator(parse_count), Field(ge=1, le=2**30), _AMOUNT]
Port = Annotated[int, Field(ge=1, le=65535)]
Size = Annotated[int, BeforeValidator(parse_size), Field(ge=0), _AMOUNT]
Fraction = Annotated[float, BeforeValidator(parse_fraction), _AMOUNT]
Duration = Annotated[int, PlainValidator(parse_duration, json_schema_input_type=str)]
# Bytes if an int; a fraction of the host's memory if a float.
Share = Annotated[int | float, PlainValidator(_parse_share), _AMOUNT]
Words = Annotated[tuple[Text, ...], BeforeValidator(parse_words)]
Names = Annotated[tuple[str, ...], BeforeValidator(listed)]
ControllerPath = Annotated[LocalPath, PlainValidator(parse_local_path, json_schema_input_type=str)]
HostPath = Annotated[str, AfterValidator(_check_host_path)]
Url = Annotated[str, AfterValidator(check_open_url)]
