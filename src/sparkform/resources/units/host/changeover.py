"""The steps of a switch. No step's failure ends it: each is noted, and the way back goes on."""

from collections.abc import Callable, Iterable
from dataclasses import field, replace
from functools import partial

from sparkform.agent.jobs import Progress
from sparkform.agent.protocol import Data, Outcome, attempt
from sparkform.agent.records import host_record
from sparkform.agent.system import Failure
from sparkform.agent.systemd import is_up
from sparkform.agent.unit_text import revision
from sparkform.resources.units.host import data, lifecycle, recovery, traffic
from sparkform.resources.units.host.eviction import fit_together, must_stop
from sparkform.resources.units.host.exam import Exam
from sparkform.resources.units.host.usage import by_last_use
from sparkform.resources.units.records import Version, read_records, record_of, write_record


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
    handovers: dict[str, data.Handover] = field(default_factory=dict)
    exams: dict[str, Exam] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)


class UnitOutcome(Outcome):
    """Of a unit that is not as it was asked to be. With no error, it stayed for another's sake."""

    restored: bool = False
    not_restored: str | None = None
    is_asleep: bool = False
    # The folders of its data that this switch set aside. With those alone, it is as asked.
    set_aside: list[str] = field(default_factory=list)
    is_as_asked: bool = False


class Changeover:
    def __init__(self, orders: Orders, progress: Progress) -> None:
        self.orders, self.progress = orders, progress
        self.incoming = {version.unit: version for version in orders.start}
        self.leaving = [*orders.remove, *orders.park, *orders.yielding]
        # Old versions that may be stopped to make room, and new ones that have answered.
        self.expendable = [*self.leaving, *self.incoming]
        self.answered: list[str] = []
        self.failed: set[str] = set()
        # Of those, the ones that systemd really started.
        self.died: set[str] = set()
        # Apps on a trial that users do not reach; and those that users may have written to since.
        self.apart: set[str] = set()
        self.committed: set[str] = set()
        self.outcomes: dict[str, UnitOutcome] = {}
        self.is_way_back_blocked = False

    def take_stock(self) -> None:
        self.records = records = read_records()
        kept = {u: r.current for u, r in records.items() if r.current and not r.parked}
        pauses = host_record().pauses
        self.healthy = {u: one for u, one in kept.items() if not one.is_paused(pauses)}
        self.running = {u: r.latest for u, r in records.items() if r.latest and is_up(u)}
        self.were_running = set(self.running)
        self.were_set_aside = data.set_aside_of(self.orders.start)

    def step(self, unit: str, act: Callable[[], None]) -> bool:
        if (outcome := attempt(act)).error is not None:
            self.fail(unit, outcome)
        return outcome.error is None

    def fail(self, unit: str, outcome: Outcome) -> None:
        self.failed.add(unit)
        self.outcomes.setdefault(unit, UnitOutcome(**vars(outcome)))
        for undecided in (self.answered, self.expendable):
            if unit in undecided:
                undecided.remove(unit)

    def stop(self, unit: str) -> None:
        running = self.running.get(unit) if unit not in self.orders.hung else None
        with traffic.drained([running] if running else [], self.progress):
            lifecycle.stop(unit)
        self.running.pop(unit, None)

    def end(self, unit: str, act: Callable[[str], None]) -> None:
        """Stop a unit for good, and have `act` see to its files."""

        def end() -> None:
            self.stop(unit)
            act(unit)

        self.step(unit, end)

    def repair(self, version: Version) -> None:
        exam = self.orders.exams.get(version.unit)
        self.step(version.unit, partial(lifecycle.repair, version, exam))

    def prepare(self, version: Version) -> None:
        """Do all that may fail while the old version serves."""
        unit = version.unit

        def prepare() -> None:
            recovery.secure_way_back([unit, *self.running], self.orders.capacity)
            if lack := data.lack_of_room(version, self._handover(unit)):
                raise Failure(f"it was not switched: {lack}")
            lifecycle.stage(version, self.orders.secrets)

        self.step(unit, prepare)

    def grows(self, version: Version) -> bool:
        return version.unit not in self.healthy or version.claim > self.healthy[version.unit].claim

    def bring_up(self, version: Version) -> bool:
        unit = version.unit

        def start() -> None:
            recovery.secure_way_back([unit], self.orders.capacity)
            self._make_room(version)
            if version.is_app and data.needs_trial(version, self._handover(unit)):
                self._try_apart(version)
            elif not self.is_running(version):
                self.stop(unit)
            self.running[unit] = version
            lifecycle.load_trial(version)
            self.died.add(unit)
            lifecycle.start(version, self.progress)
            if unit in self.orders.suspect:
                lifecycle.soak(version, self.progress)
            self.died.remove(unit)
            self._examine(version)
            traffic.note_passed(unit)

        if unit in self.failed or not self.step(unit, start):
            return False
        self.expendable.remove(unit)
        self.answered.append(unit)
        return True

    def resume(self, unit: str) -> None:
        if unit in self.healthy and unit not in self.running:
            self._make_room(self.healthy[unit])
            self.running[unit] = self.healthy[unit]
            lifecycle.resume(unit)

    def is_running(self, version: Version) -> bool:
        """Whether it is up or on its way up, and is judged by this version's own probe."""
        running = self.running.get(version.unit)
        return bool(running and running.is_probed_like(version) and lifecycle.is_running(version))

    def put_back(self, names: Iterable[str]) -> None:
        for unit in list(names):
            recovery.free_ballast()
            old, new = self.healthy.get(unit), self.incoming.get(unit)
            is_retried = not (new and (new.group or new.is_on_demand)) and old in (None, new)
            if unit in self.died and is_retried:
                # There is nothing better to return to, and it is tried again from time to time.
                continue
            if not (old and self.is_running(old)):
                self.stop(unit)
            if new and unit in self.apart:
                attempt(partial(self._undo_trial, new))
            withdrawn = attempt(partial(lifecycle.withdraw_trial, unit, old))
            if old and old.is_on_demand and withdrawn.error is None:
                # Its next request loads it.
                self.outcomes.setdefault(unit, UnitOutcome()).is_asleep = True
            elif old:
                self._restore(old, withdrawn)
            # Last, since it writes to a disk that may be full. The next run tidies what it cannot.
            attempt(partial(lifecycle.forget_trial, unit))

    def conclude(self) -> None:
        for unit in list(self.answered):
            keep = partial(lifecycle.keep, self.incoming[unit])
            if not self.step(unit, keep):
                outcome = self.outcomes[unit]
                outcome.error = f"it answers, but may not be what boots: {outcome.error}"
        if self.failed:
            # What was leaving may be what the failed unit replaces, so it stays for now.
            for unit in (u for u in self.leaving if u not in self.orders.yielding):
                self.outcomes.setdefault(unit, UnitOutcome())
            self.put_back(u for u in self.leaving if u in self.were_running - self.running.keys())
        else:
            for unit in self.orders.remove:
                self.end(unit, lifecycle.remove)
            for unit in self.orders.park:
                self.end(unit, lifecycle.park)
        for unit, version in self.incoming.items():
            if folders := sorted(map(str, data.set_aside_of([version]) - self.were_set_aside)):
                self.outcomes.setdefault(unit, UnitOutcome(is_as_asked=True)).set_aside = folders
        recovery.free_ballast()
        if not self.is_way_back_blocked:
            attempt(partial(recovery.UNFINISHED.unlink, missing_ok=True))

    def _handover(self, unit: str) -> data.Handover:
        return self.orders.handovers.get(unit, data.Handover())

    def _try_apart(self, version: Version) -> None:
        """Try an app where no user reaches it, and keep it at once, since the next may need it."""
        unit, handover = version.unit, self._handover(version.unit)
        known = ((u, self.records[u].latest) for u in self.leaving if u in self.records)
        former = [u for u, one in known if one and one.service == handover.predecessor]
        self._stop_for_sure(unit, *former)
        self.apart.add(unit)
        data.begin(version, handover, self.progress)
        self.running[unit] = version
        lifecycle.load_trial(version, is_apart=True)
        lifecycle.start(version, self.progress)
        self._examine(version)
        self._stop_for_sure(unit)
        lifecycle.keep(version)
        data.commit(version, handover)
        self.apart.remove(unit)
        self.committed.add(unit)
        self.healthy[unit] = version
        for other in former:
            # Whatever else fails, this one has no data to go back to.
            self.leaving.remove(other)
            self.end(other, lifecycle.remove)

    def _undo_trial(self, version: Version) -> None:
        unit = version.unit
        if not is_up(unit):
            attempt(partial(data.put_back, version, self.healthy.get(unit)))
        if unit in self.healthy and record_of(unit).current != self.healthy[unit]:
            write_record(unit, self.records[unit])

    def _stop_for_sure(self, *units: str) -> None:
        for unit in units:
            self.stop(unit)
            if is_up(unit):
                raise Failure(f"{unit} is in its way, and could not be stopped")

    def _make_room(self, version: Version) -> None:
        others, capacity = list(self.running.values()), self.orders.capacity
        expendable = list(dict.fromkeys([*self.leaving, *self._sleepers(), *self.expendable]))
        if (in_the_way := must_stop([version], others, expendable, capacity)) is None:
            raise Failure("the units that stay leave it no memory or port")
        staying = [one for one in others if one.unit not in (version.unit, *in_the_way)]
        lack = version.claim + version.allowance + sum(one.claim for one in staying) - capacity
        for unit in self._sleepers():
            if lack > 0 and unit != version.unit and unit not in in_the_way:
                in_the_way.append(unit)
                lack -= self.running[unit].claim
        self._stop_for_sure(*in_the_way)

    def _sleepers(self) -> list[str]:
        return by_last_use(one for one in self.running.values() if one.is_on_demand)

    def _examine(self, version: Version) -> None:
        if exam := self.orders.exams.get(unit := version.unit):
            self.progress(f"{version.service}: reading its answers")
            marks, record = exam.take(version), record_of(unit)
            if marks.doubt and record.current and _is_same(record.current, version):
                # There is no better version to go back to, so its route is closed.
                write_record(unit, replace(record, doubt=marks.doubt))
            if marks.objection:
                raise Failure(marks.objection)

    def _restore(self, old: Version, withdrawn: Outcome) -> None:
        displaced, capacity = [], self.orders.capacity
        for unit in self._sleepers():
            others = [version for version in self.running.values() if version.unit != old.unit]
            if not fit_together([old, *others], capacity):
                self.stop(unit)
        others = [version for version in self.running.values() if version.unit != old.unit]
        if not fit_together([old, *others], capacity):
            # It fitted before, so stopping what this switch brought up makes room again.
            newest = [u for u in reversed(self.running) if self.running[u] != self.healthy.get(u)]
            displaced = must_stop([old], others, newest, capacity) or newest
            if self.committed and must_stop([old], others, newest, capacity) is None:
                apps = " and ".join(self.healthy[unit].service for unit in sorted(self.committed))
                outcome = self.outcomes.setdefault(old.unit, UnitOutcome())
                outcome.not_restored = f"it does not fit beside {apps}, which users may have used"
                return
        for unit in displaced:
            self.fail(unit, Outcome(error=f"it gave way to the last healthy {old.service}"))
            self.stop(unit)
        self.running[old.unit] = old
        error = withdrawn.error or attempt(partial(lifecycle.start, old, self.progress)).error
        attempt(traffic.admit)
        # The watch takes it up from here.
        self.is_way_back_blocked |= error is not None
        outcome = self.outcomes.setdefault(old.unit, UnitOutcome())
        outcome.restored, outcome.not_restored = not (error or record_of(old.unit).doubt), error
        self.put_back(displaced)


def _is_same(one: Version, other: Version) -> bool:
    return revision(one.text) == revision(other.text) and one.is_probed_like(other)
