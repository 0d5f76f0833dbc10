"""Runs after a job, however it has ended: takes its container away, and gives the memory back."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import replace

from sparkform.agent.jobs import is_running, unit_of
from sparkform.agent.protocol import attempt
from sparkform.agent.records import host_record
from sparkform.agent.system import if_free, run
from sparkform.resources.units.host import lifecycle, recovery
from sparkform.resources.units.host.loans import Loan, change_loans, fitting_beside, read_loans
from sparkform.resources.units.host.supervision import processes_of
from sparkform.resources.units.records import kept_versions, read_records
from sparkform.resources.workloads.host.launch import take_away
from sparkform.resources.workloads.jobs.records import Ending, read_runs, work_of, write_run

STOPPED = Ending("stopped", 143, "was stopped")
_KILLED = Ending("cut short", 137, "was killed on its host")
_LOST = Ending("cut short", 137, "was cut short: its host lost power, or froze")


def main(arguments: list[str]) -> None:
    finish(arguments[0], STOPPED if os.environ.get("SERVICE_RESULT") == "success" else _KILLED)


def finish_abandoned() -> None:
    """The watch's work: finish each job whose own unit could not."""
    lent = {loan.job for loan in read_loans()}
    for job in lent.union(job for job, last in read_runs().items() if not last.ended):
        if not is_running(work_of(job)):
            # So that no new run of it begins meanwhile.
            with if_free(recovery.LOCK) as is_free:
                if is_free and not is_running(work_of(job)):
                    finish(job, _KILLED if job in lent else _LOST)


def finish(job: str, otherwise: Ending) -> None:
    """`otherwise` is the ending of a run that has noted none."""
    for loan in (loan for loan in read_loans() if loan.job == job):
        kill(loan)
    if error := attempt(lambda: take_away(unit_of(work_of(job)))).error:
        print(f"sparkform: the container of {job} stays: {error}", flush=True)
    # So that all of its lines can be read once it is seen to have ended.
    run("journalctl", "--sync", check=False)
    if (last := read_runs().get(job)) and not last.ended:
        ending = last.ending or otherwise
        write_run(job, replace(last, ending=ending, ended=time.time()))
        print(f"sparkform: {job} {ending.cause}", flush=True)
    _give_back(job)


def kill(loan: Loan) -> None:
    """Without Docker, which is slow on a host that is short of memory."""
    for pid in processes_of(replace(loan.holder, unit=loan.cgroup)):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _give_back(job: str) -> None:
    with change_loans() as loans:
        names = {name for loan in loans if loan.job == job for name in loan.displaced}
        loans[:] = [loan for loan in loans if loan.job != job]
        kept, pauses = kept_versions(read_records()), host_record().pauses
        due = [one for one in kept if one.service in names and not one.is_paused(pauses)]
        # If this fails the loan stays, and the watch tries again.
        lifecycle.resume(*(one.unit for one in fitting_beside(loans, due) if not one.is_on_demand))
