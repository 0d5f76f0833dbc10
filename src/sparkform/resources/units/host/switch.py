"""Move a host's units to their new versions, and put back what does not answer.

The whole of it runs on the host, so a controller that dies midway changes nothing about the end.
"""

import time
from dataclasses import replace
from functools import partial

from sparkform.agent.deploy_lock import is_held_by
from sparkform.agent.jobs import Job, Progress, Status
from sparkform.agent.paths import JOBS
from sparkform.agent.protocol import Outcome, Request, attempt
from sparkform.agent.system import read_json, write_json
from sparkform.resources.units.host import lifecycle, recovery, traffic
from sparkform.resources.units.host.changeover import Changeover, UnitOutcome
from sparkform.resources.units.host.decisions import Orders
from sparkform.resources.units.host.loans import lent, read_loans
from sparkform.resources.units.host.recovery import JOB
from sparkform.resources.units.host.rollbacks import note_rollbacks
from sparkform.resources.units.host.starts import outdate
from sparkform.resources.units.records import Version

# Hosts whose units belong together pass these in step.
STAGES = ("workers", "heads", "retreat", "finish")


class Verdict(Request[None]):
    """Let the switch go through a stage, and tell it which groups have failed on any host."""

    stage: str
    failed: list[str]

    def run(self) -> None:
        write_json(JOBS / f"{JOB}.message", vars(self), 0o600)


class Switch(Job[dict[str, UnitOutcome]]):
    run_id: str
    orders: Orders

    def run(self, progress: Progress) -> dict[str, UnitOutcome]:
        with recovery.switching() as reservation:
            orders = replace(self.orders, capacity=self.orders.capacity - lent(read_loans()))
            work = Changeover(orders, progress, reservation)
            if recovery.UNFINISHED.exists():
                attempt(recovery.recover)
            if orders.repair:
                work.read_and_reserve([version.unit for version in orders.repair])
            for version in orders.repair:
                smoke_test = orders.smoke_tests.get(version.unit)
                work.step(version.unit, lifecycle.repair, version, smoke_test)
            work.read_and_reserve()
            # A pause may have reached its end since these were chosen.
            for unit in (u for u in orders.switch_off if u not in work.state.healthy):
                work.end(unit, lifecycle.switch_off)
            for unit, reason in orders.outdated.items():
                work.step(unit, outdate, unit, reason)
            first, grouped, last = work.state.sequence()
            for version in (*first, *grouped, *last):
                work.step(version.unit, work.prepare, version)
            work.switch(first)
            if grouped:
                self._switch_groups(work, grouped)
            work.switch(last)
            for unit in orders.resume:
                work.step(unit, work.resume, unit)
            work.conclude()
            work.step("systemd", lifecycle.reload)
            attempt(traffic.admit)
            undone = work.failed & work.state.incoming.keys() & work.state.healthy.keys()
            attempt(partial(note_rollbacks, undone))
        return work.outcomes

    def _switch_groups(self, work: Changeover, members: list[Version]) -> None:
        heads = [version for version in members if not version.is_worker]
        workers = [version for version in members if version.is_worker]
        failed: set[str] = set()

        def await_verdict(stage: str) -> set[str]:
            """Give the groups that have failed, here or elsewhere."""
            own = failed | {one.group_name for one in members if one.unit in work.failed}
            doing = "waiting for the rest of its group"
            waiting = Status(doing=doing, stage=stage, failed=sorted(own))
            is_heard = attempt(partial(work.progress.announce, waiting)).error is None
            while is_heard and is_held_by(self.run_id):
                if (verdict := read_json(JOBS / f"{JOB}.message")).get("stage") == stage:
                    return own | set(verdict["failed"])
                time.sleep(0.05)
            # No one can tell the others to keep theirs, so they all go back too.
            return {version.group_name for version in members}

        stopped = [head.unit for head in heads if head.unit not in work.failed]
        for unit in stopped:
            work.stop(unit)
        for stage, versions in (("workers", workers), ("heads", heads)):
            failed = await_verdict(stage)
            for version in versions:
                if version.group_name not in failed:
                    work.bring_up(version)
        failed = await_verdict("retreat")
        for version in members:
            if version.group_name in failed:
                cause = "another host of its group failed, so it was rolled back"
                work.fail(version.unit, Outcome(error=cause))
                if version.unit in stopped:
                    work.stop(version.unit)
        work.put_back(version.unit for version in workers if version.group_name in failed)
        await_verdict("finish")
        work.put_back(version.unit for version in heads if version.group_name in failed)
