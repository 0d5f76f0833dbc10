"""The contents of a lock file."""

from ipaddress import IPv4Interface, IPv4Network
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from sparkform.agent.download import File
from sparkform.lock.shape import Shape
from sparkform.spec import Model
from sparkform.spec.scalars import Port

FORMAT = 1
# What is taken from a model's source: its weights, its projector, or a whole repository.
Part = Literal["gguf", "projector", "snapshot"]


def check_file_name(name: str) -> str:
    """A name from a Hub must not lead out of the folder that it is stored in."""
    path = PurePosixPath(name)
    inside = path.parts and not path.is_absolute() and ".." not in path.parts and str(path) == name
    if not inside or not name.isprintable() or "\\" in name or path.name.startswith(".sparkform"):
        raise ValueError(f"{name!r} is not a safe file name")
    return name


Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
ImageDigest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]


class Pin(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True, extra="forbid")


class FilePin(Pin):
    name: Annotated[str, AfterValidator(check_file_name)]
    size: NonNegativeInt
    # A sha256; for a small file on the Hub, which has none, its 40-digit git blob id.
    digest: str = Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")

    def for_agent(self) -> File:
        return File(self.name, self.size, self.digest)


class ModelPin(Pin):
    commit: Commit | None = None
    files: tuple[FilePin, ...] = Field(min_length=1)
    shape: Shape | None = None
    # Why there is no shape.
    unreadable: str | None = None
    # The size of each quant in the repository, for suggesting one that fits.
    quants: dict[str, int] = {}

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def __str__(self) -> str:
        return f"{(self.commit or self.files[0].digest)[:12]} {self.files[0].name}"


class SourcePin(Pin):
    commit: Commit | None = None
    file: FilePin | None = None

    def __str__(self) -> str:
        return self.file.digest[:12] if self.file else str(self.commit)[:12]


class ImageBuild(Pin):
    digest: ImageDigest
    # Of its layers, as they are downloaded.
    size: NonNegativeInt


class ImagePin(Pin):
    digest: ImageDigest
    # By architecture.
    builds: dict[str, ImageBuild] = Field(min_length=1)

    def __str__(self) -> str:
        return f"{self.digest[:19]} ({', '.join(self.builds)})"


class LinkPin(Pin):
    # Each host's address on the first and on the second interface of its port.
    addresses: dict[str, Annotated[tuple[IPv4Interface, ...], Field(min_length=1)]]
    # That of an adopted set-up, which hosts that join it must match.
    mtu: PositiveInt | None = None

    @property
    def subnets(self) -> tuple[IPv4Network, ...]:
        return tuple(address.network for address in next(iter(self.addresses.values()), ()))


class GroupPin(Pin):
    ports: dict[str, Port]
    layers: dict[str, NonNegativeInt] = {}


class Lock(Pin):
    llama_cpp: dict[str, SourcePin] = {}
    models: dict[str, ModelPin] = {}
    images: dict[str, ImagePin] = {}
    links: tuple[LinkPin, ...] = ()
    # By "HEAD/SERVICE".
    groups: dict[str, GroupPin] = {}

    def model(self, model: Model, part: Part = "gguf") -> ModelPin | None:
        """None for a model that only its host can read."""
        return None if model.path else self.models[model_key(model, part)]


def model_key(model: Model, part: Part) -> str:
    return str(model) if part == "gguf" else f"{model} ({part})"
