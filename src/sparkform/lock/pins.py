"""The contents of a lock file."""

from ipaddress import IPv4Interface, IPv4Network
from pathlib import PurePosixPath
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from sparkform.agent.download import File
from sparkform.lock.shape import Shape
from sparkform.spec import Model
from sparkform.spec.scalars import Port
from sparkform.spec.sizes import Sizes

# Format 2 added `sizes`.
FORMAT = 2
# What is taken from a model's source: its weights, its projector, or a whole repository.
PlainPart = Literal["gguf", "projector", "snapshot"]
# The drafters that may lie beside a model, as `--spec-type` names them, in llama.cpp's preference.
Drafter = Literal["draft-mtp", "draft-dspark", "draft-dflash", "draft-eagle3"]
# The narrower parts prefer some files, if they are there: a drafter, or Mistral's own weights.
Part = Literal[PlainPart, Drafter, "draft", "mistral"]
DRAFTERS: tuple[Drafter, ...] = get_args(Drafter)
PARTS: tuple[Part, ...] = get_args(Part)
# A sha256; for a small file on the Hub, which has none, its 40-digit git blob id.
DIGEST = r"^([0-9a-f]{40}|[0-9a-f]{64})$"
GO_ONLINE = (
    "set `env: {HF_HUB_OFFLINE: 0, TRANSFORMERS_OFFLINE: 0}`; each start then needs the Hub, and "
    "runs code that the lock does not pin"
)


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
    digest: str = Field(pattern=DIGEST)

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
    # The repository's files that a narrower part would choose from.
    passed_over: tuple[str, ...] = ()
    # Other repositories, whose Python it asks for.
    code_from: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def warning(self) -> str | None:
        if not self.code_from:
            return None
        return (
            f"it asks for Python code from {' and '.join(self.code_from)}, which is not fetched. "
            f"Unless the engine has code of its own for this model, {GO_ONLINE}"
        )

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


class PortPin(Pin):
    port: Port


class SizesPin(Pin):
    # A hash of the model, the keys and the hosts' memory that they were chosen for.
    of: str
    context: int = Field(ge=1, le=2**30)
    slots: int = Field(ge=1, le=256)
    cache: NonNegativeInt
    checkpoints: int = Field(ge=0, le=1024)

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.context, self.slots, self.cache, self.checkpoints)


class DraftsPin(Pin):
    # The commit or the hash of the model that they were looked for beside.
    of: str
    # By kind, the best first: a file of its repository, or none for a head inside the model.
    offered: dict[str, Annotated[str, AfterValidator(check_file_name)] | None] = {}


class Lock(Pin):
    llama_cpp: dict[str, SourcePin] = {}
    models: dict[str, ModelPin] = {}
    # By the key of each model that has `draft: auto`.
    drafts: dict[str, DraftsPin] = {}
    images: dict[str, ImagePin] = {}
    links: tuple[LinkPin, ...] = ()
    # By "HEAD/SERVICE".
    groups: dict[str, GroupPin] = {}
    ports: dict[str, PortPin] = {}
    sizes: dict[str, SizesPin] = {}

    def model(self, model: Model, part: Part = "gguf") -> ModelPin | None:
        """None for a model that only its host can read."""
        if model.path:
            return None
        narrow = self.models.get(model_key(model, part))
        return narrow or self.models[model_key(model, plain_part(part))]


def plain_part(part: Part) -> PlainPart:
    if part == "projector":
        return part
    return "snapshot" if part in ("snapshot", "mistral") else "gguf"


def model_key(model: Model, part: Part) -> str:
    # Files that are named leave nothing to prefer.
    part = part if model.repo and not model.files else plain_part(part)
    return str(model) if part == "gguf" else f"{model} ({part})"
