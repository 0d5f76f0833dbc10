"""Move a host's units to their new versions, and put back what does not answer.

The whole of it runs on the host, so a controller that dies midway changes nothing about the end.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import field
from functools import partial

from sparkform.agent.deploy_lock import is_held_by
from sparkform.agent.jobs import Job, Progress, Status
from sparkform.agent.paths import JOBS
from sparkform.agent.protocol import Outcome, Request, attempt
from sparkform.agent.system import Failure, read_json, write_json
from sparkform.agent.systemd import is_up
from sparkform.resources.units.host import lifecycle
from sparkform.resources.units.host.eviction import fit_together, must_stop
from sparkform.resources.units.records import Version, outdate, read_records

JOB = "switch"
# Hosts whose units belong together pass these in step.
STAGES = ("workers", "heads", "retreat", "finish")
STALE = "an update has replaced NVIDIA libraries that it runs with"


class UnitOutcome(Outcome):
    """Of a unit that is not as it was asked to be. With no error, it stayed for another's sake."""

    restored: bool = False
    not_restored: str | None = None


class Verdict(Request[None]):
    """Let the switch go through a stage, and tell it which groups have failed on any host."""

    stage: str
    failed: list[str]

    def run(self) -> None:
        write_json(JOBS / f"{JOB}.message", vars(self), 0o600)


class Switch(Job[dict[str, UnitOutcome]]):
    run_id: str
    capacity: int
    start: list[Version] = field(default_factory=list)
    repair: list[Version] = field(default_factory=list)
    park: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    # These may be stopped to make room, and are otherwise left to a later switch.
    yielding: list[str] = field(default_factory=list)
    # Of those to start: the ones that crashed before, and the ones that run with old libraries.
    suspect: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)

    def run(self, progress: Progress) -> dict[str, UnitOutcome]:
        incoming = sorted(self.start, key=lambda version: version.rank)
        work = _Work(self, progress)
        for version in self.repair:
            work.step(version.unit, partial(lifecycle.repair, version))
        work.take_stock()
        for unit in self.stale:
            work.step(unit, partial(outdate, unit, STALE))
        for version in incoming:
            work.step(version.unit, partial(lifecycle.stage, version, self.secrets))
        for version in incoming:
            if not version.group and not work.bring_up(version):
                work.put_back([version.unit])
        if grouped := [version for version in incoming if version.group]:
            _switch_groups(work, grouped)
        work.conclude()
        return work.outcomes


class _Work:
    """No step's failure ends it: each is noted, and the way back goes on."""

    def __init__(self, request: Switch, progress: Progress) -> None:
        self.request, self.progress = request, progress
        self.incoming = {version.unit: version for version in request.start}
        self.leaving = [*request.remove, *request.park, *request.yielding]
        # Old versions that may be stopped to make room, and new ones that have answered.
        self.expendable = [*self.leaving, *self.incoming]
        self.answered: list[str] = []
        self.failed: set[str] = set()
        # Of those, the ones that systemd really started.
        self.died: set[str] = set()
        self.outcomes: dict[str, UnitOutcome] = {}

    def take_stock(self) -> None:
        records = read_records()
        self.healthy = {u: r.current for u, r in records.items() if r.current and not r.parked}
        self.running = {u: r.latest for u, r in records.items() if r.latest and is_up(u)}
        self.were_running = set(self.running)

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
        lifecycle.stop(unit)
        self.running.pop(unit, None)

    def bring_up(self, version: Version) -> bool:
        unit = version.unit

        def start() -> None:
            others, capacity = list(self.running.values()), self.request.capacity
            if (in_the_way := must_stop([version], others, self.expendable, capacity)) is None:
                raise Failure("the units that stay leave it no memory or port")
            for other in in_the_way:
                self.stop(other)
                if is_up(other):
                    raise Failure(f"{other} is in its way, and could not be stopped")
            if not self.is_running(version):
                self.stop(unit)
            self.running[unit] = version
            lifecycle.load_trial(version)
            self.died.add(unit)
            lifecycle.start(version, self.progress)
            if unit in self.request.suspect:
                lifecycle.soak(version, self.progress)
            self.died.remove(unit)

        if unit in self.failed or not self.step(unit, start):
            return False
        self.expendable.remove(unit)
        self.answered.append(unit)
        return True

    def is_running(self, version: Version) -> bool:
        """Whether it is up or on its way up, and is judged by this version's own probe."""
        running = self.running.get(version.unit)
        return bool(running and running.is_probed_like(version) and lifecycle.is_running(version))

    def put_back(self, names: Iterable[str]) -> None:
        for unit in list(names):
            old, new = self.healthy.get(unit), self.incoming.get(unit)
            if unit in self.died and not (new and new.group) and old in (None, new):
                # There is nothing better to return to. systemd retries it, and then gives up.
                continue
            if not (old and self.is_running(old)):
                self.stop(unit)
            withdrawn = attempt(partial(lifecycle.withdraw_trial, unit, old))
            if old:
                self.restore(old, withdrawn)
            # Last, since it writes to a disk that may be full. The next run tidies what it cannot.
            attempt(partial(lifecycle.forget_trial, unit))

    def restore(self, old: Version, withdrawn: Outcome) -> None:
        displaced, capacity = [], self.request.capacity
        others = [version for version in self.running.values() if version.unit != old.unit]
        if not fit_together([old, *others], capacity):
            # It fitted before, so stopping what this switch brought up makes room again.
            newest = [u for u in reversed(self.running) if self.running[u] != self.healthy.get(u)]
            displaced = must_stop([old], others, newest, capacity) or newest
        for unit in displaced:
            self.fail(unit, Outcome(error=f"it gave way to the last healthy {old.service}"))
            self.stop(unit)
        self.running[old.unit] = old
        error = withdrawn.error or attempt(partial(lifecycle.start, old, self.progress)).error
        outcome = self.outcomes.setdefault(old.unit, UnitOutcome())
        outcome.restored, outcome.not_restored = error is None, error
        self.put_back(displaced)

    def conclude(self) -> None:
        if self.failed:
            # What was leaving may be what the failed unit replaces, so it stays for now.
            for unit in self.leaving:
                self.outcomes.setdefault(unit, UnitOutcome())
            self.put_back(u for u in self.leaving if u in self.were_running - self.running.keys())
        else:
            for unit in self.request.remove:
                self.step(unit, partial(lifecycle.remove, unit))
            for unit in self.request.park:
                self.step(unit, partial(lifecycle.park, unit))
        for unit in list(self.answered):
            if not self.step(unit, partial(lifecycle.keep, self.incoming[unit])):
                outcome = self.outcomes[unit]
                outcome.error = f"it answers, but may not be what boots: {outcome.error}"
        self.step("systemd", lifecycle.reload)


def _switch_groups(work: _Work, members: list[Version]) -> None:
    heads = [version for version in members if not version.is_worker]
    workers = [version for version in members if version.is_worker]

    failed: set[str] = set()

    def await_verdict(stage: str) -> set[str]:
        """Give the groups that have failed, here or elsewhere."""
        own = failed | {version.group_name for version in members if version.unit in work.failed}
        waiting = Status(doing="waiting for the rest of its group", stage=stage, failed=sorted(own))
        is_heard = attempt(partial(work.progress.announce, waiting)).error is None
        while is_heard and is_held_by(work.request.run_id):
            if (verdict := read_json(JOBS / f"{JOB}.message")).get("stage") == stage:
                return own | set(verdict["failed"])
            time.sleep(0.05)
        # No one can tell the others to keep theirs, so they all go back too.
        return {version.group_name for version in members}

    for head in heads:
        work.stop(head.unit)
    for stage, versions in (("workers", workers), ("heads", heads)):
        failed = await_verdict(stage)
        for version in versions:
            if version.group_name not in failed:
                work.bring_up(version)
    failed = await_verdict("retreat")
    for version in members:
        if version.group_name in failed:
            work.fail(version.unit, Outcome(error="the rest of its group did not switch"))
            if not version.is_worker:
                work.stop(version.unit)
    work.put_back(version.unit for version in workers if version.group_name in failed)
    await_verdict("finish")
    work.put_back(version.unit for version in heads if version.group_name in failed)
