"""A container that serves no model, such as a chat page or a monitor."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo

from sparkform.spec.app_port import AppPort, Ports
from sparkform.spec.image import ImageName
from sparkform.spec.mounts import Mounts, RunsAs, check_inner_path
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import (
    MIB,
    Health,
    LocalPath,
    Name,
    Names,
    Section,
    Size,
    Variable,
    Words,
    parse_local_path,
)
from sparkform.spec.secret import Secret
from sparkform.spec.service import Listen, Setting

GATEWAY_MARK = "{gateway}"
# Docker refuses less.
_LEAST_MEMORY = 6 * MIB


def _check_memory(size: int) -> int:
    if size < _LEAST_MEMORY:
        raise Invalid("no container runs in so little", "write a size such as `2 GiB`")
    return size


def _check_file_name(text: str) -> str:
    if text.startswith("/"):
        return check_inner_path(text)
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", text, re.ASCII):
        fix = "write a name such as app.yml, or a full path inside the container"
        raise Invalid(f"{text!a} is not a usable name", fix)
    return text


def _parse_file(value: object, info: ValidationInfo) -> LocalPath | Secret:
    if isinstance(value, dict | Secret):
        return Secret.model_validate(value, context=info.context)
    return parse_local_path(value, info)


ContainerMemory = Annotated[Size, AfterValidator(_check_memory)]
File = Annotated[
    LocalPath | Secret, PlainValidator(_parse_file, json_schema_input_type=str | Secret)
]


class Container(Section):
    """The keys that apps and jobs share."""

    image: ImageName = Field(
        description="Its [image](containers.md#images). A name with no `/` is one built on the host"
    )
    memory: ContainerMemory = Field(
        description="A size: what the budget sets aside, and [its limit](apps.md#memory)"
    )
    command: Words = Field(
        default=(),
        description="A program and its arguments, or only flags for the image's own. Default: the "
        "image's",
    )
    env: dict[Variable, Setting] = Field(
        default_factory=dict,
        description="Variables, as text or secrets. `{gateway}` stands for the gateway's URL",
    )
    files: dict[Annotated[str, AfterValidator(_check_file_name)], File] = Field(
        default_factory=dict,
        description="`{NAME: PATH}` or `{NAME: SECRET}`, shown in its working directory. NAME may "
        "be a full path inside the container, and PATH a folder",
    )
    mounts: Mounts
    user: RunsAs | None = Field(
        default=None,
        description="[Whom it runs as](apps.md#your-own-folders): the SSH user's name, a user of "
        "the image, or `UID:GID`. Default: the image's",
    )
    gpu: bool = Field(default=False, description="`true` lets it use the GPU")

    @property
    def uses_gateway(self) -> bool:
        return any(GATEWAY_MARK in str(text) for text in (*self.command, *self.env.values()))

    @property
    def local_files(self) -> dict[str, Path]:
        """Those that are no secret, by their names in the host's store."""
        plain = ((name, file) for name, file in self.files.items() if isinstance(file, LocalPath))
        found = (files_at(name, file.path) for name, file in sorted(plain, key=lambda p: p[0]))
        return {name: path for files in found for name, path in files.items()}

    @property
    def secret_files(self) -> dict[str, Secret]:
        return {name: file for name, file in self.files.items() if isinstance(file, Secret)}

    @property
    def places(self) -> dict[str, str]:
        """The folders inside it that come from outside, each with its name in the YAML."""
        return {target.path: source for source, target in self.mounts.items()}

    def objections(self) -> Iterator[Invalid]:
        holders = self.places
        alike: dict[str, str] = {}
        for name in self.files:
            if name in holders:
                yield Invalid(f"`{holders[name]}` is at {name} too", "keep one", at=("files", name))
            for other in self._inside(name):
                cause = f"`{other}` lies inside it, and it is read-only"
                yield Invalid(cause, "move that, or list the files one by one", at=("files", name))
            if (other := alike.setdefault(plain_name(name), name)) != name:
                yield Invalid(f"is too like `{other}`", "rename one", at=("files", name))
        for name, value in self.env.items():
            if isinstance(value, Secret) and re.match("DOCKER_|LD_", name):
                cause = "Docker's own client would obey this variable"
                yield Invalid(cause, "give the secret another name", at=("env", name))

    def _inside(self, name: str) -> Iterator[str]:
        """A bare name and a full path share a folder of the host's store."""
        for other in (*self.files, *(self.places if "/" in name else ())):
            if other.lstrip("/").startswith(f"{name.lstrip('/')}/"):
                yield other


class App(Container):
    port: AppPort | None = Field(
        default=None,
        description='Where it listens in its container, and so on the host. `"OUTER:INNER"` gives '
        'the host another port, and `":INNER"` [none](apps.md#the-network)',
    )
    health: Health | None = Field(
        default=None,
        description="A path on `port` that must answer. Default: it must listen on `port`, or "
        "else stay up",
    )
    listen: Listen = Field(default="localhost", description="`lan` opens `port` to the network")
    volumes: dict[Name, Annotated[str, AfterValidator(check_inner_path)]] = Field(
        default_factory=dict,
        description="`{NAME: PATH}`: folders inside the container that [are kept](apps.md#volumes)",
    )
    after: Names = Field(
        default=(),
        description="Apps of its host that [must be healthy](apps.md#order) before it starts",
    )
    enabled: bool = Field(
        default=True, description="`false` stops it and frees its memory, but keeps its files"
    )

    @property
    def ports(self) -> Ports:
        return self.port if isinstance(self.port, Ports) else Ports(self.port or 0)

    @property
    def places(self) -> dict[str, str]:
        return {path: name for name, path in self.volumes.items()} | super().places

    def objections(self) -> Iterator[Invalid]:
        for key in ("health", "listen"):
            if getattr(self, key) not in (None, "localhost") and not self.ports.inner:
                yield Invalid(f"`{key}` needs a port, and none is given", "add `port`", at=(key,))
        if self.listen == "lan" and self.ports.inner and not self.port:
            fix = f"write `port: {self.ports.inner}`, or remove `listen`"
            yield Invalid(
                "its port is not published, so the LAN cannot reach it", fix, at=("listen",)
            )
        holders = super().places
        for name, path in self.volumes.items():
            if (other := holders.setdefault(path, name)) != name:
                yield Invalid(f"`{other}` is at {path} too", "keep one", at=("volumes", name))
        yield from super().objections()


def files_at(name: str, path: Path) -> dict[str, Path]:
    """Give a file, or all that a folder holds, by their names in the host's store."""
    if not os.path.isdir(path):  # noqa: PTH112 - it raises for nothing.
        return {name.lstrip("/"): path}
    found, unreadable = [], list[OSError]()
    for parent, folders, files in os.walk(path, onerror=unreadable.append):
        folders[:] = [folder for folder in folders if folder != ".git"]
        # A link to a folder is not followed. It is listed, so that it is refused by name.
        found += [Path(parent, one) for one in folders if Path(parent, one).is_symlink()]
        found += [Path(parent, one) for one in files]
    found += [Path(error.filename) for error in unreadable]
    return {str(Path(name.lstrip("/"), one.relative_to(path))): one for one in sorted(found)}


def plain_name(file: str) -> str:
    return re.sub(r"\W", "_", file.lstrip("/"), flags=re.ASCII)
