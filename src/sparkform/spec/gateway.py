"""One URL for the models of every host that has this key."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import NONE, ControllerPath, Name, Section
from sparkform.spec.secret import Secret

_PLACES = {"localhost": "localhost", "127.0.0.1": "localhost", "lo": "localhost"}
_PLACES |= {"lan": "lan", "0.0.0.0": "lan"}


def _parse_listen(value: object) -> str:
    if place := _PLACES.get(str(value).lower()):
        return place
    if not re.fullmatch(r"[A-Za-z][\w.-]{0,14}", str(value), re.ASCII):
        fix = "write localhost, lan, or the name of an interface, such as tailscale0"
        raise Invalid(f"{str(value)!a} is no place to listen", fix)
    return str(value)


def _parse_keys(value: object, parse: ValidatorFunctionWrapHandler) -> object:
    if isinstance(value, str) and value.lower() == "none":
        return "none"
    if not isinstance(value, dict) or (value and value.keys() <= {"env", "file"}):
        fix = "write it like {laptop: {env: KEY_LAPTOP}}, or `none` to let anyone in"
        raise Invalid("expected a name for each key", fix)
    return parse(value)


_NamedKeys = dict[Name, Secret]
# "none" passes the validator around it.
Keys = Annotated[_NamedKeys, WrapValidator(_parse_keys, json_schema_input_type=_NamedKeys | NONE)]


class Tls(Section):
    certificate: ControllerPath = Field(description="A PEM file, with any intermediates")
    key: Secret = Field(description="A secret: its private key, with no passphrase")


class Gateway(Section):
    port: int = Field(
        default=4000, ge=1, le=65534, description="Gateways reach each other on the next one"
    )
    listen: Annotated[str, BeforeValidator(_parse_listen)] = Field(
        default="localhost",
        description="Or `lan`, or an interface such as `tailscale0`. Both need `keys`",
    )
    keys: Keys | None = Field(
        default=None,
        description="`{NAME: SECRET}`, one for each person; or `none`, to let anyone in",
    )
    tls: Tls | None = Field(default=None, description="Serves HTTPS in the place of HTTP")

    @property
    def hop_port(self) -> int:
        return self.port + 1

    @property
    def named_keys(self) -> dict[str, Secret]:
        return self.keys if isinstance(self.keys, dict) else {}
