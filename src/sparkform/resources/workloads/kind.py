"""How a kind of workload is run, judged and shown. docs/project/architecture.md has a recipe."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar, cast

from sparkform.agent.protocol import VERSION, Query
from sparkform.agent.unit_text import Parts
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Step
from sparkform.fleet.workload import KINDS, Workload, kind_named
from sparkform.resources.content.builds.facts import InstalledBuild
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.units.desired import unit_text
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.load import ReadLoad
from sparkform.resources.units.host.probe import Probe
from sparkform.resources.units.host.smoke import SmokeTest
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import Version
from sparkform.resources.workloads import states
from sparkform.resources.workloads.states import APPLY, PAUSED, Look, Read, State
from sparkform.spec import Problem, Secret
from sparkform.spec.problems import Invalid

W = TypeVar("W", bound=Workload)


class Locality(NamedTuple):
    """What a unit names of its host. With only a profile, it is a host that was not read."""

    profile: Profile
    builds: Mapping[str, InstalledBuild] = {}
    fingerprints: Mapping[str, str] = {}
    # The file that holds each of the workload's secrets.
    secrets: Mapping[str, str] = {}


class Offer(NamedTuple):
    """The model that a workload serves."""

    model: str
    quant: str | None
    context: int | None


class WorkloadFacts(UnitFacts):
    profile: Profile
    builds: dict[str, InstalledBuild]
    # By name, of the images that were built on the host.
    fingerprints: dict[str, str]


class Kind(Generic[W]):
    """A kind needs only `declared` and `version`."""

    # Operations of its own start and remove its units, and not the switch of all the others.
    has_own_switch = False

    def declared(self, node: Node) -> Iterable[W]:
        """Give those that the fleet's files have for a host, parked ones too."""
        return ()

    def recorded(self, node: Node, found: UnitFacts) -> Iterable[W]:
        """Give those that only the host knows of."""
        return ()

    def secrets(self, workload: W) -> dict[str, Secret]:
        """Give those that its unit reads, by their slots."""
        return {}

    def version(self, workload: W, locality: Locality) -> Version:
        """Raises Invalid if it cannot run there."""
        raise NotImplementedError

    def other_units(self, workload: W) -> dict[str, str]:
        return {}

    def smoke_test(self, workload: W) -> SmokeTest | None:
        """Give what a new version must pass, beyond its probe."""
        return None

    def queries(self, node: Node) -> Iterable[Query[Any]]:
        """Give what `complete` will read, so that the host is asked once."""
        return ()

    def complete(
        self, node: Node, made: UnitPlan, read: Read, accepted: Collection[str]
    ) -> Iterable[Problem]:
        """Add to a plan that has every kind's units, and give what is in doubt."""
        return ()

    def obstacles(self, node: Node, made: UnitPlan, read: Read) -> Iterable[Problem]:
        """Find what would make a switch fail. `status` does not ask, so this may be slow."""
        return ()

    def afterwards(self, node: Node, found: UnitFacts) -> list[Step]:
        """Give what follows a switch that went well."""
        return []

    def example(self, workload: W, url: str) -> list[str]:
        """Give a command that tries it, in parts that may each have a line."""
        return []

    def probe(self, workload: W) -> Query[Any] | None:
        """Give what `state` reads first, so that all workloads are asked at once."""
        container = workload.cgroup if workload.image else None
        return Probe(workload.unit, workload.port, workload.health, container, workload.inner_port)

    def offer(self, workload: W) -> Offer | None:
        return None

    def load(self, workload: W) -> ReadLoad:
        return ReadLoad(workload.unit)

    def activity(self, workload: W, units: UnitFacts) -> str:
        """Give its state as far as systemd shows it, with no question put to it."""
        return states.activity(workload, units)

    def cure(self, workload: W) -> str:
        """Say how to start one that is down."""
        return APPLY

    def state(self, workload: W, look: Look) -> State:
        if look.units.is_paused(workload.name):
            return State(PAUSED)
        if down := states.if_down(workload, look, cure=self.cure(workload)):
            return down
        if workload.unit in look.units.hung:
            return states.hung(workload)
        if (probe := self.probe(workload)) and (lack := look.read(probe)):
            cause = f"{workload.label} runs, but has not {lack}"
            return State("mute", Invalid(cause, states.read_logs(workload)))
        return State("answering" if workload.health else "running")


def kinds() -> list[Kind[Any]]:
    return [kind_named(name) for name in KINDS]


def kind_of(workload: W) -> Kind[W]:
    return cast(Kind[W], kind_named(workload.kind))


def new_version(workload: Workload, claim: int, rank: str, parts: Parts) -> Version:
    """Give what every kind's version has. `rank` orders the units at a boot."""
    label = workload.label if workload.is_worker else workload.name
    return Version(
        unit=workload.unit,
        text=unit_text(workload.unit, label, claim, rank, parts),
        service=workload.name,
        claim=claim,
        port=workload.port,
        inner_port=workload.inner_port,
        rank=rank,
        is_worker=workload.is_worker,
        health=workload.health,
        cgroup=None if workload.cgroup == workload.unit else workload.cgroup,
        worded_by=VERSION,
        allowance=workload.allowance,
        is_on_demand=workload.is_on_demand,
        kind=workload.kind,
        takes_requests=workload.takes_requests,
        is_essential=workload.is_essential,
    )
