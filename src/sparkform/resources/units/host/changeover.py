"""The steps of a switch. No step's failure ends it: each is noted, and the way back goes on."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import partial
from itertools import islice

from sparkform.agent.jobs import Progress
from sparkform.agent.protocol import Outcome, attempt
from sparkform.agent.system import Failure
from sparkform.agent.systemd import is_up, process_states, shows_up
from sparkform.resources.units.host import (
    data,
    lifecycle,
    loading,
    memory,
    recovery,
    reservations,
    traffic,
)
from sparkform.resources.units.host.decisions import Orders, Pressure, Stage, SwitchState
from sparkform.resources.units.host.loans import current_pauses
from sparkform.resources.units.host.prestart import lack_of_others
from sparkform.resources.units.host.reservations import Reservation, Reserved
from sparkform.resources.units.records import (
    Version,
    latest_versions,
    read_records,
    record_of,
    write_record,
)


class UnitOutcome(Outcome):
    """Of a unit that is not as it was asked to be. With no error, it stayed for another's sake."""

    restored: bool = False
    not_restored: str | None = None
    is_asleep: bool = False
    # The folders of its data that this switch set aside. With those alone, it is as asked.
    set_aside: list[str] = field(default_factory=list)
    is_as_asked: bool = False


class Changeover:
    """Carries out what `SwitchState` decides, and tells it what came of each step."""

    def __init__(self, orders: Orders, progress: Progress, reservation: Reservation) -> None:
        self.orders, self.progress, self.reservation = orders, progress, reservation
        self.failed: set[str] = set()
        self.outcomes: dict[str, UnitOutcome] = {}
        self.is_way_back_blocked = False

    def read_and_reserve(self, also: Collection[str] = ()) -> None:
        """Reserve its units and `also`, once the loads on demand that involve them have ended."""

        def choose(taken: set[str]) -> Reserved:
            records = read_records()
            self.were_up = set(filter(is_up, records))
            up = self.were_up | taken
            self.state = SwitchState.of(self.orders, records, up, current_pauses())
            return self.state.reserved(going=also)

        self._reserve(choose)
        self.were_set_aside = data.set_aside_of(self.orders.start)

    def step(self, unit: str, act: Callable[..., None], *arguments: object) -> bool:
        if (outcome := attempt(partial(act, *arguments))).error is not None:
            self.fail(unit, outcome)
        return outcome.error is None

    def fail(self, unit: str, outcome: Outcome) -> None:
        self.failed.add(unit)
        self.outcomes.setdefault(unit, UnitOutcome(**vars(outcome)))

    def stop(self, unit: str) -> None:
        running = self.state.running.get(unit) if unit not in self.orders.hung else None
        traffic.stop(unit, running, self.progress, self._doomed())
        self.state.running.pop(unit, None)

    def end(self, unit: str, act: Callable[[str], None]) -> None:
        """Stop a unit for good, and have `act` see to its files."""
        if self.step(unit, self.stop, unit):
            self.step(unit, act, unit)

    def prepare(self, version: Version) -> None:
        """Do all that may fail while the old version serves."""
        recovery.secure_way_back([version.unit, *self.state.running], self.orders.capacity)
        if lack := data.lack_of_room(version, self.state.handover(version.unit)):
            raise Failure(f"it was not changed: {lack}")
        lifecycle.stage(version, self.orders.secrets)

    def bring_up(self, version: Version) -> None:
        if version.unit not in self.failed:
            self.step(version.unit, lifecycle.follow, self._start(version), self.progress)

    def switch(self, versions: Sequence[Version]) -> None:
        """Each goes once those that it starts after have gone, and together where that is safe."""
        lifecycle.follow(self._switching(list(versions)), self.progress)

    def resume(self, unit: str) -> None:
        if (version := self.state.healthy.get(unit)) and unit not in self.state.running:
            self._make_room(version)
            self.state.running[unit] = version
            lifecycle.resume(unit)

    def put_back(self, names: Iterable[str]) -> None:
        for unit in list(names):
            recovery.free_ballast()
            if self.state.is_left_to_retry(unit):
                continue
            old = self.state.healthy.get(unit)
            if not (old and self._is_running(old)):
                self.stop(unit)
            if self.state.stages.get(unit) is Stage.APART:
                attempt(partial(self._undo_trial, self.state.incoming[unit]))
            withdrawn = attempt(partial(lifecycle.withdraw_trial, unit, old))
            if old and old.is_on_demand and withdrawn.error is None:
                # Its next request loads it.
                self._outcome(unit).is_asleep = True
            elif old:
                self._restore(old, withdrawn)
            # Last, since it writes to a disk that may be full. The next run tidies what it cannot.
            attempt(partial(lifecycle.forget_trial, unit))

    def conclude(self) -> None:
        state = self.state
        for version in state.passed(self.failed):
            if not self.step(version.unit, lifecycle.keep, version):
                outcome = self.outcomes[version.unit]
                outcome.error = f"it answers, but may not be what boots: {outcome.error}"
        if self.failed:
            # What was leaving may be what the failed unit replaces, so it stays for now.
            for unit in (u for u in state.leaving if u not in self.orders.yielding):
                self._outcome(unit)
            self.put_back(u for u in state.leaving if u in self.were_up - state.running.keys())
        else:
            for unit in self.orders.remove:
                self.end(unit, lifecycle.remove)
            for unit in self.orders.park:
                self.end(unit, lifecycle.park)
        for unit, version in state.incoming.items():
            if folders := sorted(map(str, data.set_aside_of([version]) - self.were_set_aside)):
                self.outcomes.setdefault(unit, UnitOutcome(is_as_asked=True)).set_aside = folders
        recovery.free_ballast()
        if not self.is_way_back_blocked:
            attempt(partial(recovery.UNFINISHED.unlink, missing_ok=True))

    def _switching(self, waiting: list[Version]) -> Iterator[str]:
        """Only the waits overlap. Every other step is taken whole, one after another."""
        most = len(waiting) if self.state.may_overlap(waiting) else 1
        under_way: dict[str, Iterator[str]] = {}
        while waiting or under_way:
            unfinished = {*under_way, *(version.unit for version in waiting)}
            ready = [version for version in waiting if unfinished.isdisjoint(version.after)]
            for version in ready[: most - len(under_way)]:
                waiting.remove(version)
                is_sound = version.unit not in self.failed
                under_way[version.unit] = self._start(version) if is_sound else iter(())
            doing: list[str] = []
            for unit, steps in list(under_way.items()):
                told = len(doing)
                self.step(unit, doing.extend, islice(steps, 1))
                if len(doing) == told:
                    del under_way[unit]
                    self.put_back(self.failed & {unit})
            if doing:
                yield "; ".join(doing)

    def _start(self, version: Version) -> Iterator[str]:
        unit, state = version.unit, self.state
        failed = (one for one in self.orders.start if one.unit in self.failed & {*version.after})
        lack = next((f"{one.service} has failed" for one in failed), None)
        if lack := lack or lack_of_others(version.after):
            raise Failure(f"it was not changed, since it starts after another app, and {lack}")
        recovery.secure_way_back([unit], self.orders.capacity)
        self._make_room(version)
        if version.is_isolated and data.needs_trial(version, state.handover(unit)):
            yield from self._try_apart(version)
        elif not self._is_running(version):
            self.stop(unit)
        state.running[unit] = version
        lifecycle.load_trial(version)
        state.stages[unit] = Stage.STARTED
        yield from lifecycle.starting(version)
        if unit in self.orders.suspect:
            lifecycle.soak(version, self.progress)
        state.stages[unit] = Stage.UP
        self._examine(version)
        traffic.note_passed(unit)
        state.stages[unit] = Stage.PASSED

    def _try_apart(self, version: Version) -> Iterator[str]:
        """Try it where no user reaches it, and keep it at once, since the next may need it."""
        unit, state = version.unit, self.state
        handover, former = state.handover(unit), state.predecessors(unit)
        self._stop_for_sure(unit, *former)
        state.stages[unit] = Stage.APART
        data.begin(version, handover, self.progress)
        state.running[unit] = version
        lifecycle.load_trial(version, is_apart=True)
        yield from lifecycle.starting(version)
        self._examine(version)
        self._stop_for_sure(unit)
        lifecycle.keep(version)
        data.commit(version, handover)
        del state.stages[unit]
        state.committed.add(unit)
        state.healthy[unit] = version
        for other in former:
            # Whatever else fails, this one has no data to go back to.
            state.leaving.remove(other)
            self.end(other, lifecycle.remove)

    def _undo_trial(self, version: Version) -> None:
        unit, old = version.unit, self.state.healthy.get(version.unit)
        if not is_up(unit):
            attempt(partial(data.put_back, version, old))
        if old and record_of(unit).current != old:
            write_record(unit, self.state.records[unit])

    def _restore(self, old: Version, withdrawn: Outcome) -> None:
        state, outcome = self.state, self._outcome(old.unit)
        in_the_way, pressure = self._choose_room(old, partial(state.in_the_way_back, old))
        if in_the_way is None:
            names = " and ".join(state.healthy[unit].service for unit in sorted(state.committed))
            outcome.not_restored = f"it does not fit beside {names}, which users may have used"
            return
        displaced = [unit for unit in in_the_way if unit not in pressure.loaded]
        for unit in displaced:
            self.fail(unit, Outcome(error=f"it gave way to the last healthy {old.service}"))
        for unit in in_the_way:
            self.stop(unit)
        state.running[old.unit] = old
        error = withdrawn.error or attempt(partial(lifecycle.start, old, self.progress)).error
        attempt(traffic.admit)
        # The watch takes it up from here.
        self.is_way_back_blocked |= error is not None
        outcome.restored, outcome.not_restored = not (error or record_of(old.unit).doubt), error
        self.put_back(displaced)

    def _make_room(self, version: Version) -> None:
        rule = partial(self.state.in_the_way, version, self.failed)
        if (in_the_way := self._choose_room(version, rule)[0]) is None:
            raise Failure("the units that stay leave it no memory or port")
        self._stop_for_sure(*in_the_way)

    def _choose_room(
        self, version: Version, rule: Callable[[Pressure], list[str] | None]
    ) -> tuple[list[str] | None, Pressure]:
        """Reserve room for `version`. Give those that must stop for it, and what that went by."""
        chosen = []

        def choose(taken: set[str]) -> Reserved:
            self._follow_loads(taken)
            chosen.append((going := rule(pressure := self._pressure()), pressure))
            return self.state.reserved(version, going or ())

        self._reserve(choose)
        return chosen[-1]

    def _reserve(self, choose: Callable[[set[str]], Reserved]) -> None:
        """`choose` is given the units that loads on demand have reserved. They end first."""
        while True:
            with reservations.choosing(reservations.SWITCH) as others:
                if others is not None:
                    taken = reservations.units_of(others.values())
                    self.reservation.hold(reserved := choose(taken))
                    if not reserved.units & taken:
                        return
            self.progress("waiting for a model that is loading for a request")
            time.sleep(0.25)

    def _follow_loads(self, taken: set[str]) -> None:
        """Requests load and unload those on demand that it has no orders for."""
        known = (one for one in latest_versions(self.state.records) if one.is_on_demand)
        others = {one.unit: one for one in known if one.unit not in self.orders.units}
        with suppress(Failure):
            for unit, found in process_states(*others).items():
                if shows_up(found) or unit in taken:
                    self.state.running[unit] = others[unit]
                else:
                    self.state.running.pop(unit, None)

    def _doomed(self) -> list[str]:
        """Of the engines that are measuring, those whose load it is going to end in any case."""
        stays = *self.orders.yielding, *self.orders.resume
        own = (u for u in loading.measuring() if u in self.orders.units and u not in stays)
        new = self.state.incoming
        return [unit for unit in own if not (unit in new and self._is_running(new[unit]))]

    def _pressure(self) -> Pressure:
        loaded = (one for one in self.state.running.values() if one.is_on_demand)
        return Pressure(traffic.router().by_last_use(loaded), memory.available())

    def _stop_for_sure(self, *units: str) -> None:
        for unit in units:
            self.stop(unit)
            if is_up(unit):
                raise Failure(f"{unit} is in its way, and could not be stopped")

    def _is_running(self, version: Version) -> bool:
        """Whether it is up or on its way up, and is judged by this version's own probe."""
        running = self.state.running.get(version.unit)
        return bool(running and running.is_probed_like(version) and lifecycle.is_running(version))

    def _examine(self, version: Version) -> None:
        if smoke_test := self.orders.smoke_tests.get(unit := version.unit):
            self.progress(f"{version.service}: reading its answers")
            result, record = smoke_test.take(version), record_of(unit)
            if result.doubt and record.current and _is_same(record.current, version):
                # There is no better version to go back to, so its route is closed.
                write_record(unit, replace(record, doubt=result.doubt))
            if result.objection:
                raise Failure(result.objection)

    def _outcome(self, unit: str) -> UnitOutcome:
        return self.outcomes.setdefault(unit, UnitOutcome())


def _is_same(one: Version, other: Version) -> bool:
    return one.revision == other.revision and one.is_probed_like(other)
