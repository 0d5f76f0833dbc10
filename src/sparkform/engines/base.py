"""What the rest of sparkform may ask of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from sparkform.agent.unit_text import Parts
from sparkform.engines.claim import Claim
from sparkform.engines.placement import Placement, Preparation
from sparkform.lock.drafters import Offered
from sparkform.lock.pins import Lock, Part
from sparkform.spec import Host, LlamaCpp, Service
from sparkform.spec.problems import Invalid
from sparkform.spec.sizes import Sizes


@dataclass(frozen=True)
class Published:
    """Tokens a second on one Spark. docs/project/mechanisms.md gives the sources."""

    # Words that the model's repository and file must have between them.
    words: str
    prompt: float | None
    generation: float
    # The prompt's and the generation's, by depth, in the engine's own benchmark.
    sweep: Mapping[int, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Alternative:
    """Other settings that a service might be faster with."""

    label: str
    # Keys of the service.
    changes: Mapping[str, object] = field(default_factory=dict)
    changes_answers: bool = False


@dataclass(frozen=True)
class Growth:
    """The sizes that a service would take, each larger than the last."""

    # From the least that it needs, up to what its keys ask for.
    asked: Sequence[Sizes]
    further: Sequence[Sizes] = ()


class Benchmark(Protocol):
    """An engine's own benchmark program, which runs in a service's place."""

    def objection(self, depth: int) -> str | None:
        """Say why it cannot run at this depth, whatever the memory."""

    def needs(self, depth: int) -> list[int] | None:
        """Give the bytes for each worker and then the head; None for the service's own claim."""

    def argv(self, usage: str, depths: Sequence[int], workers: Sequence[str]) -> list[str]:
        """Give all its arguments but the model. `usage` is its --help."""


class Engine(ABC):
    # Of the keys that not every engine takes, its own.
    keys: ClassVar[frozenset[str]]
    # Patterns in a log, each with its cause and cure.
    failures: ClassVar[Mapping[str, str]]
    # Its metrics that move while it works, and the one that counts its requests in hand.
    progress_metrics: ClassVar[tuple[str, ...]] = ()
    busy_metric: ClassVar[str | None] = None
    # Those that add up to each further figure of `units.host.load.Load`.
    load_metrics: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    # Those that show drafted tokens, the best first; and the one that counts those accepted, or
    # else gives their share.
    drafted_metrics: ClassVar[tuple[str, ...]] = ()
    accepted_metric: ClassVar[str] = ""
    published: ClassVar[tuple[Published, ...]] = ()
    # What it may take beyond its claim while it loads.
    start_up_allowance: ClassVar[int] = 0
    can_be_tuned: ClassVar[bool] = False
    takes_spare_memory: ClassVar[bool] = False
    most_slots: ClassVar[float] = 256
    # It also takes this many ports above its second one.
    ports_above: ClassVar[int] = 0
    # The word in its workers' unit names, and whether they need the model's files.
    worker_kind: ClassVar[str]
    workers_hold_model: ClassVar[bool]

    @abstractmethod
    def check(self, service: Service) -> Iterator[Invalid]:
        """Refuse what the service's keys alone show to be wrong."""

    def check_in_fleet(self, service: Service, links: int) -> Iterator[Invalid]:
        """Refuse a merged service that is incomplete, or whose hosts span too many `links`."""
        return iter(())

    @abstractmethod
    def check_models(
        self, service: Service, host: Host, lock: Lock, total: int
    ) -> Iterator[Invalid]:
        """Refuse what is wrong once its models are known, on a host with `total` bytes."""

    @abstractmethod
    def claims(
        self, service: Service, host: Host, lock: Lock, total: int, layers: Sequence[int] = ()
    ) -> list[Claim]:
        """Give one for each worker, and then the head's."""

    @abstractmethod
    def notes(self, service: Service, lock: Lock) -> list[str]:
        """Give what its owner should know, though nothing is wrong."""

    @abstractmethod
    def part(self, service: Service, key: str) -> Part:
        """Say what it takes from the model that a service's `key` names."""

    @abstractmethod
    def unit_parts(self, placed: Placement) -> Parts:
        """Give its part of a unit. Raises Invalid if the host's build cannot run the service."""

    @abstractmethod
    def longest_request(self, service: Service, host: Host, lock: Lock) -> int | None:
        """Give it in tokens, if it is known."""

    def requests_at_once(self, service: Service, host: Host, lock: Lock) -> int:
        """A gateway sends it no more, and keeps the rest in a queue."""
        return service.slots

    def growth(self, service: Service, host: Host, lock: Lock) -> Growth:
        """Only an engine that `takes_spare_memory` is asked."""
        raise NotImplementedError

    def sizing_inputs(self, service: Service, lock: Lock) -> object:
        """Give, as JSON, what its `growth` follows from. When that changes, it is sized anew."""
        return None

    def capacity(self, service: Service, host: Host, lock: Lock) -> str | None:
        """Say how many it serves, as the words that follow its name."""
        return None

    def with_drafter(self, service: Service, offered: Offered) -> Service:
        """Put the best of the drafters on offer, or none, in the place of `draft: auto`."""
        return service.model_copy(update={"draft": None})

    def uses_drafter(self, service: Service) -> bool:
        """Whether a model of some kind should propose tokens for any prompt."""
        return bool(service.draft)

    def ways_to_draft(self, service: Service, lock: Lock, offered: Offered) -> list[Alternative]:
        """Give what `tune` tries, the likeliest first."""
        return []

    def further_settings(self, service: Service, prompt_tokens: int) -> list[Alternative]:
        """Give what `tune` tries on top of each way to draft."""
        return []

    def step_seconds(self, placed: Placement) -> int:
        """Give the longest that it may compute before its progress metrics move."""
        # vLLM's own limit on one step of a model. A CPU can spend far longer on one batch.
        return 300 if placed.gpu else 3600

    def preparation(self, placed: Placement) -> Preparation | None:
        """Give the image that its unit runs, if that must first be made on the host."""
        return None

    def fixes(self, placed: Placement) -> list[str]:
        """Word the fixes in its unit that a unit of an earlier sparkform is restarted for."""
        return []

    def build_source(self, service: Service, host: Host) -> LlamaCpp | None:
        return None

    def cgroup(self, unit: str, port: int) -> str:
        """Name the control group that its processes are in."""
        return unit

    def needs_second_port(self, service: Service) -> bool:
        """Whether its head needs a port beside `port`, which the lock then holds."""
        return False

    def layer_count(self, service: Service, lock: Lock) -> int:
        """Count the layers that sparkform shares out; 0 if the engine divides a model itself."""
        return 0

    def can_shrink(self, service: Service, lock: Lock) -> bool:
        """Whether other settings, or a lower `memory`, would really free any."""
        return True

    def smaller_settings(
        self, service: Service, host: Host, lock: Lock, fits: Callable[..., bool]
    ) -> Iterator[str]:
        """Word settings that would do. `fits` takes changed keys, and perhaps another lock."""
        return iter(())

    def bytes_per_token(self, service: Service, lock: Lock) -> int | None:
        """Give what is read for each token, where the lock shows it."""
        return None

    def hosts_reading_at_once(self, service: Service) -> int:
        return 1

    def benchmark(
        self, service: Service, host: Host, lock: Lock, layers: Sequence[int]
    ) -> Benchmark | None:
        return None
