"""An app's port: the one in its container, and the one on its host."""

import re
from typing import Annotated, Self

from pydantic import ValidatorFunctionWrapHandler, WithJsonSchema, WrapValidator

from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import Port

_FORMS = 'write 8080, "12000:8080" for another port on the host, or ":8080" for none there'


class Ports(int):
    """As a number it is the host's port, and so 0 for one that is not published."""

    inner: int

    def __new__(cls, outer: int, inner: int = 0) -> Self:
        ports = super().__new__(cls, outer)
        ports.inner = inner or outer
        return ports

    @property
    def written(self) -> str:
        return str(self.inner) if self == self.inner else f"{int(self) or ''}:{self.inner}"


def _parse(value: object, as_port: ValidatorFunctionWrapHandler) -> Ports:
    if isinstance(value, Ports):
        return value
    if isinstance(value, list | dict):
        raise Invalid("an app has one port", _FORMS)
    if ":" not in (text := str(value).strip()):
        return Ports(as_port(value))
    if re.match(r"(\d+\.[\d.]+|\[.*\]|localhost):", text):
        fix = "leave it out: the port is on 127.0.0.1, or with `listen: lan` on every address"
        raise Invalid(f"`{text}` names an address", fix)
    if not (found := re.fullmatch(r"(\d{1,9})?:(\d{1,9})", text, re.ASCII)):
        raise Invalid(f"`{text}` is not a port", _FORMS)
    if not all(0 < int(number) < 2**16 for number in found.groups() if number):
        raise Invalid(f"`{text}` has a port that is not from 1 to 65535", _FORMS)
    return Ports(int(found[1] or 0), int(found[2]))


_SCHEMA = {
    "type": ["integer", "string"],
    "minimum": 1,
    "maximum": 65535,
    "pattern": r"^(\d*:)?\d+$",
}
AppPort = Annotated[Port, WrapValidator(_parse), WithJsonSchema(_SCHEMA)]
