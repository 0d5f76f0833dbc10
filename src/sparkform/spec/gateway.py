"""One URL for the models of every host that has this key."""

import re
from difflib import get_close_matches
from typing import Annotated

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from sparkform.spec.key import Key
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import GIB, MIB, NONE, ControllerPath, Name, Section, Size, listed
from sparkform.spec.secret import Secret

# For HAProxy with all the requests that it takes, and for the reader of large ones.
GATEWAY_MEMORY = 2 * 2**30
_PLACES = {"localhost": "localhost", "127.0.0.1": "localhost", "lo": "localhost"}
_PLACES |= {"lan": "lan", "0.0.0.0": "lan"}
# What people write for one of those, or for a kind of interface.
_OTHER_WORDS = (
    "lan|all|any|anywhere|everyone|everywhere|global|open|public|external|internet|network|net"
    "|remote|local|loopback|host|private|internal|only|default|auto|true|false|yes|no|on|off|none"
    "|wifi|ethernet|eth|wired|wireless|tailscale|tailnet|wireguard|docker"
)


def parse_listen(value: object) -> str:
    is_interface = isinstance(value, dict) and value.keys() == {"interface"}
    text = str(value["interface"] if isinstance(value, dict) and is_interface else value)
    if (place := _PLACES.get(text.lower())) and not is_interface:
        return place
    fix = "write localhost, lan, or the name of an interface, such as tailscale0"
    if place or not re.fullmatch(r"[A-Za-z][\w.-]{0,14}", text, re.ASCII):
        raise Invalid(f"{text!a} is no place to listen", fix)
    if not is_interface and _is_near_miss(text.lower()):
        fix += f". If an interface has this very name, write {{interface: {text}}}"
        raise Invalid(f"`{text}` is no keyword, and does not look like an interface", fix)
    return text


def _is_near_miss(text: str) -> bool:
    if not text[-1].isalnum() or get_close_matches(text, ["localhost"], cutoff=0.7):
        return True
    is_like_lan = text.isalpha() and bool(get_close_matches(text, ["lan"], cutoff=0.65))
    return is_like_lan or all(re.fullmatch(_OTHER_WORDS, w) for w in re.split(r"[._-]+", text))


def _parse_keys(value: object, parse: ValidatorFunctionWrapHandler) -> object:
    if isinstance(value, str) and value.lower() == "none":
        return "none"
    if not isinstance(value, dict) or (value and value.keys() <= Key.model_fields.keys()):
        fix = "write it like {laptop: {sha256: HASH}}, or `none` to let anyone in"
        raise Invalid("expected a name for each key", fix)
    return parse(value)


def _parse_origins(value: object) -> object:
    return [] if isinstance(value, str) and value.lower() == "none" else listed(value)


def _check_origin(text: str) -> str:
    """Give it as a browser sends it."""
    if text.lower() in ("any", "*"):
        return "*"
    if not re.fullmatch(r"[a-z][a-z\d+.-]*://[\w.:\[\]-]+/?|null", text.lower(), re.ASCII):
        fix = "write it like https://chat.example.org, with no path or wildcard; or `any`"
        raise Invalid(f"{text!a} is not a web origin", fix)
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", text.lower().rstrip("/"))


def _check_body(size: int) -> int:
    if not MIB <= size <= GIB:
        raise Invalid("is out of range", "write a size from `1 MiB` to `1 GiB`")
    return size


Origins = Annotated[
    tuple[Annotated[str, AfterValidator(_check_origin)], ...],
    BeforeValidator(_parse_origins, json_schema_input_type=str | list[str]),
]
Listen = Annotated[str, BeforeValidator(parse_listen, json_schema_input_type=str | dict[str, str])]
_NamedKeys = dict[Name, Key]
# "none" passes the validator around it.
Keys = Annotated[_NamedKeys, WrapValidator(_parse_keys, json_schema_input_type=_NamedKeys | NONE)]


class Tls(Section):
    certificate: ControllerPath = Field(description="A PEM file, with any intermediates")
    key: Secret = Field(description="A secret: its private key, with no passphrase")


class Gateway(Section):
    port: int = Field(
        default=4000, ge=1, le=65534, description="Gateways reach each other on the next one"
    )
    listen: Listen = Field(
        default="localhost",
        description="Or `lan`, or an interface such as `tailscale0`. Both need `keys`. A name that "
        "looks like a slip, such as `wan`, is written `{interface: wan}`",
    )
    keys: Keys | None = Field(
        default=None,
        description="`{NAME: {sha256: HASH}}`, one for each person, as `sparkform key NAME` prints "
        "it. A secret may stand in the place of a hash. `none` lets anyone in",
    )
    tls: Tls | None = Field(default=None, description="Serves HTTPS in the place of HTTP")
    origins: Origins | None = Field(
        default=None,
        description="The [web origins](gateway.md#web-pages) that may call it, `any` or `none`. "
        "Default: any where there are keys, and none where there are not",
    )
    max_body: Annotated[Size, AfterValidator(_check_body)] = Field(
        default=32 * MIB, description="The largest request, up to 1 GiB. Default: 32 MiB"
    )

    @property
    def allowed_origins(self) -> tuple[str, ...]:
        if self.origins is None:
            return ("*",) if self.named_keys else ()
        return self.origins

    @property
    def hop_port(self) -> int:
        return self.port + 1

    @property
    def named_keys(self) -> dict[str, Key]:
        return self.keys if isinstance(self.keys, dict) else {}
