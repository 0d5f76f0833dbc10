"""What a service, a worker, an app, the gateway and an owner's unit have in common."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from sparkform.engines.claim import Claim
from sparkform.spec.host import LOCAL
from sparkform.spec.mounts import Target
from sparkform.spec.problems import KeyPath

if TYPE_CHECKING:
    from sparkform.fleet.node import Node

# The module that has each kind's `KIND`. All else loops over what these declare.
KINDS = {
    "service": "sparkform.resources.workloads.services.kind",
    "app": "sparkform.resources.workloads.apps.kind",
    "job": "sparkform.resources.workloads.jobs.kind",
    "gateway": "sparkform.resources.gateway.kind",
    "managed": "sparkform.resources.workloads.managed.kind",
}


class Workload:
    """One unit that a host should run. Keys that kinds share are read from its `spec`."""

    kind: ClassVar[str]
    # It is sparkform's own, so it is never paused, and any host's copy will do.
    is_essential: ClassVar[bool] = False
    # It runs only when it is asked to, in memory that it borrows, so no budget or switch has it.
    borrows: ClassVar[bool] = False
    # Of its URL.
    path: ClassVar[str] = ""
    node: "Node"
    name: str

    @property
    def spec(self) -> Any:
        """Its entry in the fleet's files."""
        raise NotImplementedError

    @property
    def at(self) -> KeyPath:
        return "hosts", self.node.name, f"{self.kind}s", self.name

    @property
    def label(self) -> str:
        """No other on its host has the same."""
        return self.name

    @property
    def alias(self) -> str:
        """What clients call it. Those of a kind that share one are replicas."""
        return getattr(self.spec, "alias", None) or self.name

    @property
    def unit(self) -> str:
        return service_unit(self.name)

    @property
    def cgroup(self) -> str:
        return self.unit

    @property
    def devices(self) -> tuple[str, ...]:
        """The hosts that run it together."""
        return (self.node.name,)

    @property
    def is_worker(self) -> bool:
        return False

    @property
    def takes_requests(self) -> bool:
        """Whether a gateway may route to it."""
        return False

    @property
    def is_enabled(self) -> bool:
        return getattr(self.spec, "enabled", True)

    @property
    def is_on_demand(self) -> bool:
        return getattr(self.spec, "is_on_demand", False)

    @property
    def image(self) -> str | None:
        return getattr(self.spec, "image", None)

    @property
    def uses_gpu(self) -> bool:
        return getattr(self.spec, "gpu", False)

    @property
    def local_files(self) -> Mapping[str, Path]:
        return getattr(self.spec, "local_files", {})

    @property
    def mounts(self) -> Mapping[str, Target]:
        """The owner's folders that it is given, as they are written."""
        return getattr(self.spec, "mounts", {})

    @property
    def packages(self) -> Sequence[str]:
        return ["nftables"] if self.image or self.devices[1:] else []

    @property
    def port(self) -> int:
        """0 if it has none."""
        return int(getattr(self.spec, "port", None) or 0)

    @property
    def inner_port(self) -> int:
        """Where it listens in a network of its own, if not on `port`; otherwise 0."""
        return 0

    @property
    def ports(self) -> Sequence[int]:
        return [self.port] if self.port else []

    @property
    def listen(self) -> str:
        return getattr(self.spec, "listen", "localhost")

    @property
    def health(self) -> str | None:
        """A path on its port that must answer."""
        return getattr(self.spec, "health", None)

    @property
    def allowance(self) -> int:
        """What it may need beyond its claim while it loads."""
        return 0

    def claim(self, total: int) -> Claim:
        """On a host with `total` bytes."""
        return Claim(declared=self.spec.memory)

    @property
    def front(self) -> "Workload":
        """What a client connects to. Only a request through the gateway loads one on demand."""
        return (self.node.gateway or self) if self.is_on_demand else self

    @property
    def is_reachable(self) -> bool:
        """Whether the controller needs no tunnel to it."""
        return self.listen != "localhost" or self.node.spec.address == LOCAL

    def url(self, hostname: str | None = None, port: int | None = None) -> str:
        """`hostname` stands for its host's address. With none, give its URL on loopback."""
        is_open = hostname and self.listen != "localhost" and self.node.spec.address != LOCAL
        address = hostname if hostname and is_open else "127.0.0.1"
        scheme = "https" if getattr(self.spec, "tls", None) else "http"
        place = f"[{address}]" if ":" in address else address
        return f"{scheme}://{place}:{port or self.port}{self.path}"

    def journals(self) -> list[tuple[str, str]]:
        """Give the host and unit of each log that tells of it."""
        return [(self.node.name, self.unit)]


def kind_named(name: str) -> Any:
    """Give its `workloads.kind.Kind`, which is built on this package."""
    return import_module(KINDS[name]).KIND


def service_unit(name: str) -> str:
    return f"sparkform-{name}.service"
