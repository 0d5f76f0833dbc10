"""What a switch does next, given its orders and how far each unit has come. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from sparkform.agent.protocol import Data
from sparkform.agent.records import Pause
from sparkform.resources.units.host.data import Handover
from sparkform.resources.units.host.reservations import Reserved
from sparkform.resources.units.host.room import must_stop
from sparkform.resources.units.host.smoke import SmokeTest
from sparkform.resources.units.records import Record, Version, kept_versions


class Orders(Data):
    # The memory that all of the host's units share.
    capacity: int
    start: list[Version] = field(default_factory=list)
    repair: list[Version] = field(default_factory=list)
    park: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    # These run again as they were, if an earlier switch stopped them.
    resume: list[str] = field(default_factory=list)
    # These may be stopped to make room, and are otherwise left to a later switch.
    yielding: list[str] = field(default_factory=list)
    # Of those to start: the ones that crashed before, and why any must restart though it runs.
    suspect: list[str] = field(default_factory=list)
    outdated: dict[str, str] = field(default_factory=dict)
    # No request that these have in hand will ever end.
    hung: list[str] = field(default_factory=list)
    # These are paused, and yet run or would boot.
    switch_off: list[str] = field(default_factory=list)
    handovers: dict[str, Handover] = field(default_factory=dict)
    smoke_tests: dict[str, SmokeTest] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def units(self) -> set[str]:
        """Those that are to start or stop."""
        stopping = *self.park, *self.remove, *self.yielding, *self.switch_off
        return {*(version.unit for version in self.start), *self.resume, *stopping}


class Stage(Enum):
    """How far a new version has come."""

    # On a trial that users do not reach.
    APART = auto()
    # systemd has been told to start it, and it has not answered.
    STARTED = auto()
    # It is up, and its answers are yet to be judged.
    UP = auto()
    PASSED = auto()


class Pressure(NamedTuple):
    """The units on demand that are loaded, least recently used first; and the memory left."""

    loaded: Sequence[str]
    available: int


@dataclass
class SwitchState:
    orders: Orders
    # As the switch found them.
    records: dict[str, Record]
    # What each unit can go back to, and what holds memory now.
    healthy: dict[str, Version]
    running: dict[str, Version]
    leaving: list[str]
    stages: dict[str, Stage] = field(default_factory=dict)
    # Those that were kept at once, and whose data users may have written to since.
    committed: set[str] = field(default_factory=set)

    @classmethod
    def of(
        cls, orders: Orders, records: dict[str, Record], up: Collection[str], pauses: list[Pause]
    ) -> "SwitchState":
        healthy = {one.unit: one for one in kept_versions(records) if not one.is_paused(pauses)}
        running = {u: r.latest for u, r in records.items() if r.latest and u in up}
        leaving = [*orders.remove, *orders.park, *orders.yielding]
        return cls(orders, records, healthy, running, leaving)

    @property
    def incoming(self) -> dict[str, Version]:
        return {version.unit: version for version in self.orders.start}

    def passed(self, failed: Collection[str]) -> list[Version]:
        units = (unit for unit, stage in self.stages.items() if stage is Stage.PASSED)
        return [self.incoming[unit] for unit in units if unit not in failed]

    def reserved(self, version: Version | None = None, going: Collection[str] = ()) -> Reserved:
        """Keep room for what is new, for the way back, and for `version` in place of `going`."""
        units = {*self.orders.units, *going}
        old = [one for unit, one in self.healthy.items() if unit in self.orders.units]
        standing = [one for one in (*old, *self.orders.start) if not one.is_on_demand]
        now = {unit: one.claim for unit, one in self.running.items() if unit in units}
        then = {unit: claim for unit, claim in now.items() if unit not in going}
        then |= {version.unit: version.claim} if version else {}
        # Those on demand are proved one after another, and need not come back.
        proved = max((one.claim for one in self.orders.start if one.is_on_demand), default=0)
        claim = max(
            sum(one.claim for one in old if not one.is_on_demand),
            sum(one.claim for one in self.orders.start if not one.is_on_demand) + proved,
            sum(now.values()),
            sum(then.values()),
        )
        return Reserved(units, claim, max((one.allowance for one in standing), default=0))

    def sequence(self) -> tuple[list[Version], list[Version], list[Version]]:
        """Give those that start first, the members of groups, and those that start last."""
        ranked = sorted(self.orders.start, key=lambda one: (one.is_on_demand, one.rank))
        first = [one for one in ranked if not (one.group or one.is_isolated)]
        # One that is kept at once cannot go back to make room, so those that need more go last.
        last = sorted((one for one in ranked if one.is_isolated), key=self._grows)
        return first, [one for one in ranked if one.group], last

    def may_overlap(self, versions: Collection[Version]) -> bool:
        """Whether these are no engines, and none needs what another holds, whichever go back."""
        units = {version.unit for version in versions}
        old = (one for unit, one in self.healthy.items() if unit in units)
        standing = (one for one in self.running.values() if not one.is_on_demand)
        every = sorted([*old, *standing, *versions], key=lambda one: one.claim)
        largest = {one.unit: one.claim for one in every}
        ports = {(one.port, one.unit) for one in every if one.port}
        has_own_ports = len(ports) == len(dict(ports))
        fits = sum(largest.values()) <= self.orders.capacity
        return fits and has_own_ports and all(version.is_isolated for version in versions)

    def in_the_way(
        self, version: Version, failed: Collection[str], pressure: Pressure
    ) -> list[str] | None:
        """What is leaving stops first, and last the old versions that are yet to be replaced."""
        undecided = (u for u in self.incoming if self.stages.get(u) is not Stage.PASSED)
        order = [*self.leaving, *pressure.loaded, *(u for u in undecided if u not in failed)]
        return self._must_stop(version, order, pressure)

    def in_the_way_back(self, old: Version, pressure: Pressure) -> list[str] | None:
        """It fitted before, so what this switch brought up makes room, unless that is committed."""
        new = [u for u, one in self.running.items() if one != self.healthy.get(u) and u != old.unit]
        order = [*pressure.loaded, *reversed(new)]
        if (units := self._must_stop(old, order, pressure)) is None and not self.committed:
            return list(dict.fromkeys(order))
        return units

    def is_left_to_retry(self, unit: str) -> bool:
        """Whether one that died has nothing better to return to, so that systemd keeps trying."""
        old, new = self.healthy.get(unit), self.incoming.get(unit)
        is_retried = not (new and (new.group or new.is_on_demand)) and old in (None, new)
        return self.stages.get(unit) is Stage.STARTED and is_retried

    def handover(self, unit: str) -> Handover:
        return self.orders.handovers.get(unit, Handover())

    def predecessors(self, unit: str) -> list[str]:
        """Give the leaving units whose data it takes over."""
        known = (self.records[u].latest for u in self.leaving if u in self.records)
        return [one.unit for one in known if one and one.service == self.handover(unit).predecessor]

    def _must_stop(
        self, version: Version, order: list[str], pressure: Pressure
    ) -> list[str] | None:
        capacity = self.orders.capacity
        return must_stop(version, self.running.values(), order, capacity, pressure.available)

    def _grows(self, version: Version) -> bool:
        return version.unit not in self.healthy or version.claim > self.healthy[version.unit].claim
