"""What an engine is told about one of its processes, so that it can word the unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from sparkform.agent.paths import COMMAND
from sparkform.lock.pins import FilePin, Lock
from sparkform.spec import Service


@dataclass(frozen=True)
class StoredFiles:
    folder: PurePosixPath
    files: Sequence[FilePin]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


@dataclass(frozen=True)
class GroupHost:
    name: str
    port: int
    # Its own on the link to the head, and the head's first on that link.
    addresses: Sequence[str]
    head_address: str

    @property
    def endpoint(self) -> str:
        return f"{self.addresses[0]}:{self.port}"


@dataclass(frozen=True)
class Preparation:
    """An image that is made from another at deploy time, by running a script in it."""

    base: str
    tag: str
    # What it gains, for a plan.
    contents: str
    script: str
    # Of `docker run`.
    options: list[str]
    variables: dict[str, str]
    cache: PurePosixPath


@dataclass(frozen=True)
class Placement:
    service: Service
    lock: Lock
    name: str
    unit: str
    port: int
    gpu: bool
    # The host's memory, and this process's claim on it.
    total: int
    claim: int
    # Its build's folder, or its image's tag.
    program: str
    store: PurePosixPath
    # By the key that names each: files in the store, and files that were on the host before.
    stored: Mapping[str, StoredFiles]
    foreign: Mapping[str, Sequence[PurePosixPath]]
    # The file of each secret.
    secrets: Mapping[str, str]
    # The head and then its workers, and this host's place among them. Empty on one host.
    group: Sequence[GroupHost] = ()
    rank: int = 0
    # For each worker, and then for the head.
    layers: Sequence[int] = ()
    second_port: int | None = None
    # For a worker that holds no model.
    worker_cache: PurePosixPath | None = None
    # What its build says of itself. Until it exists, those of the default ref are assumed.
    flags: Mapping[str, str] | None = None
    rpc_server: str | None = "ggml-rpc-server"

    @property
    def alias(self) -> str:
        return self.service.alias or self.name

    @property
    def probe(self) -> list[object]:
        """How its probe's command starts."""
        return [*COMMAND, "probe", self.unit, "--port", self.port]
