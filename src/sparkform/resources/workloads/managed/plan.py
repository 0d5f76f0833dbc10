"""Work out which of the owner's units a host keeps, changes and loses."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkform.agent.memory_usage import HANDOVER, held_back
from sparkform.agent.records import Pause
from sparkform.fleet.budget import Budget, budget_of
from sparkform.fleet.node import Node
from sparkform.fleet.sizes import give_way
from sparkform.resources.machine.platform.facts import PlatformFacts
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import Version, latest_versions
from sparkform.resources.units.secret_files import choose_files, secret_variables
from sparkform.resources.workloads.managed.desired import ManagedUnit
from sparkform.spec.problems import Invalid


@dataclass(frozen=True)
class OwnersUnits:
    """By unit: what the host will have after this run, and what is on its record now."""

    staying: dict[str, Version]
    recorded: dict[str, Version]
    pauses: Sequence[Pause] = ()

    @classmethod
    def of(
        cls, found: UnitFacts, declared: Mapping[str, Version], deploys: Collection[str]
    ) -> "OwnersUnits":
        """What this run's `deploys` once declared stays only if it is `declared` again."""
        recorded = {one.unit: one for one in latest_versions(found.records) if one.declared_in}
        others = {unit: one for unit, one in recorded.items() if one.declared_in not in deploys}
        return cls({**others, **declared}, recorded, found.pauses)

    @property
    def leaving(self) -> list[str]:
        return [unit for unit in self.recorded if unit not in self.staying]

    @property
    def yielding(self) -> list[str]:
        """Give those whose present memory or port this run frees."""
        new = {unit: (one.claim, one.port) for unit, one in self.staying.items()}
        return [u for u, old in self.recorded.items() if new.get(u) != (old.claim, old.port)]

    def budget(self, node: Node, platform: PlatformFacts) -> Budget:
        claims = {one.service: one.claim for one in self.staying.values()}
        held = held_back(platform.meminfo)
        strangers = platform.strangers | ({HANDOVER: held} if held else {})
        # What is paused has left its memory to others, such as a training job.
        paused = {pause.service for pause in self.pauses}
        budget = budget_of(
            node, platform.profile.memory, {} if None in paused else strangers, claims
        )
        labels = {one.label: one.name for one in node.workloads if not one.is_essential}
        labels |= {name: name for name in claims}
        return budget.without(*(label for label, name in labels.items() if name in paused))

    def fitted(self, node: Node, platform: PlatformFacts) -> Node:
        """Give the node with sizes that leave room for all that its host really holds."""
        smaller = give_way(node, self.budget(node, platform))
        # A host that is refused in any case must not leave its services small.
        return smaller if self.budget(smaller, platform).fits else node


def clashes(node: Node, units: OwnersUnits, platform: PlatformFacts) -> Iterator[Invalid]:
    """Find the names and ports that something else on the host has."""
    holders = {member.second_port: member.label for member in node.members}
    holders |= {port: one.label for one in node.workloads for port in one.ports}.items()
    holders |= node.spec.fixed_ports.items()
    holders |= platform.listeners.items()
    for one in units.staying.values():
        whose = f"{one.service}, which {one.declared_in} declares,"
        if one.unit in {other.unit for other in node.declared}:
            yield Invalid(f"{whose} has the name of a service", "rename one of them")
        elif one.port and (holder := holders.setdefault(one.port, one.service)) != one.service:
            yield Invalid(f"{whose} needs port {one.port}, as {holder} does", "change one's port")


def orphans(units: OwnersUnits, folder: Path) -> Iterator[Invalid]:
    """Find the units that no run would ever change or remove, since their deploy has gone."""
    for one in units.staying.values():
        deploy = one.declared_in or ""
        # One from outside the fleet folder may be on another machine.
        if deploy.endswith(".py") and not deploy.startswith("/") and not (folder / deploy).exists():
            yield Invalid(
                f"{one.service} was declared by {deploy}, which the fleet folder no longer has",
                "run the deploy that declares it now; or, to remove it, make an empty "
                f"{deploy} and run `pyinfra inventory.py {deploy}`",
            )


def plan(
    declared: ManagedUnit, deploy: str, units: OwnersUnits, found: UnitFacts, capacity: int
) -> UnitPlan:
    made = UnitPlan(found, capacity, yielding=[u for u in units.yielding if u != declared.unit])
    secrets = choose_files(declared.unit, secret_variables(declared.env), found)
    made.want(declared.version(deploy, secrets.paths), declared.name, secrets)
    return made


def plan_as_recorded(units: OwnersUnits, found: UnitFacts) -> UnitPlan:
    """Compare each with its own record, for a run that does not read the owner's deploys."""
    made = UnitPlan(found, 0)
    for version in units.recorded.values():
        made.want(version, version.service)
    return made
