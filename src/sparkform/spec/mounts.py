"""The owner's folders that a container is given, and whom it runs as."""

import re
from pathlib import PurePosixPath
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema

from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import HostPath

_ACCOUNT = r"(0|[1-9]\d{0,8}|[A-Za-z_][\w.@-]{0,31})"


class Target(NamedTuple):
    """Where a container sees a folder of the host's."""

    path: str
    is_read_only: bool = False

    def __str__(self) -> str:
        return f"{self.path}:ro" if self.is_read_only else self.path


def check_inner_path(text: str) -> str:
    path = PurePosixPath(text)
    if not re.fullmatch(r"(/[\w .+@=,-]+)+/?", text) or ".." in path.parts or not path.name:
        raise Invalid(f"{text!a} is not a path inside the container", "write it like /app/data")
    return str(path)


def _parse_target(value: object) -> Target:
    if isinstance(value, Target):
        return value
    if not isinstance(value, str):
        raise Invalid("expected a path inside the container", "write it like /data or /data:ro")
    path, colon, mode = value.partition(":")
    if colon and mode not in ("ro", "rw"):
        raise Invalid(f"`:{mode}` is not a known mode", "end it with `:ro`, or with nothing")
    return Target(check_inner_path(path), mode == "ro")


def _check_form(value: object) -> object:
    if not isinstance(value, dict):
        raise Invalid("expected a map, {HOST PATH: PATH}", "write it like {~/pictures: /output}")
    sources: dict[PurePosixPath, object] = {}
    for source in value:
        if (other := sources.setdefault(PurePosixPath(str(source)), source)) != source:
            raise Invalid(f"`{other}` is the same folder", "keep one", at=(source,))
    return value


def _check_mounts(mounts: dict[str, Target]) -> dict[str, Target]:
    holders: dict[str, str] = {}
    for source, target in mounts.items():
        if (other := holders.setdefault(target.path, source)) != source:
            raise Invalid(f"`{other}` is at {target.path} too", "keep one", at=(source,))
    return mounts


def _parse_user(value: object) -> str:
    if not re.fullmatch(f"{_ACCOUNT}(:{_ACCOUNT})?", text := str(value), re.ASCII):
        fix = "write a name, such as the SSH user's, or ids like 1000:1000"
        raise Invalid(f"{text!a} is not a user", fix)
    return text


Mounts = Annotated[
    dict[HostPath, Annotated[Target, PlainValidator(_parse_target, json_schema_input_type=str)]],
    BeforeValidator(_check_form),
    AfterValidator(_check_mounts),
    Field(
        default_factory=dict,
        description="`{HOST PATH: PATH}`: [your own folders](apps.md#your-own-folders), which "
        "sparkform never copies or deletes. `PATH:ro` is read-only",
    ),
]
RunsAs = Annotated[
    str, PlainValidator(_parse_user), WithJsonSchema({"type": ["string", "integer"]})
]
