"""Borrow a job's memory, run its container once, and end it when it must end."""

import os
import shlex
import signal
import subprocess
import time
from dataclasses import field, replace
from math import inf
from pathlib import Path

from sparkform.agent.docker import container_name
from sparkform.agent.jobs import Job, Progress, Status, unit_of
from sparkform.agent.paths import ALL_GPUS, COMMAND, DOCKER, FIRST_TO_END, STARTS
from sparkform.agent.protocol import Request, attempt
from sparkform.agent.system import Failure, exclusively, format_size, run
from sparkform.resources.content.docker.host import RefreshCdi
from sparkform.resources.units.host import memory, prestart, recovery, traffic
from sparkform.resources.units.host.loading import NO_ENGINE
from sparkform.resources.units.host.loans import Loan, change_loans, read_loans
from sparkform.resources.units.host.supervision import processes_of
from sparkform.resources.workloads.host import launch, network
from sparkform.resources.workloads.jobs.host.ending import STOPPED, kill
from sparkform.resources.workloads.jobs.host.room import FindRoom
from sparkform.resources.workloads.jobs.records import Ending, Run, work_of, write_run

RUNNING = "running"
# A job that is told to stop gets this long to save its work.
GRACE_SECONDS = 30
# In multiples of the watch's floor. earlyoom acts at two, and must find nothing left to do.
_FLOORS = 3
# How long a job leaves a shortage to another that is more to blame.
_OTHERS_SECONDS = 5
# Less than the 10 s for which earlyoom waits.
_RETURN_SECONDS = 8
# As `docker run` and `timeout` have them.
_NOT_STARTED, _TIMED_OUT, _KILLED = 125, 124, 137


class RunJob(Job[None]):
    """However this ends, its unit then runs `finish-job`, which gives the memory back."""

    room: FindRoom
    image: str
    user: str
    argv: list[str]
    # Its `time`; 0 for no limit.
    seconds: int
    # Its secrets: variables by their names, and files by their slots.
    variables: dict[str, str] = field(compare=False, repr=False)
    files: dict[str, str] = field(compare=False, repr=False)

    def unit_properties(self) -> tuple[str, ...]:
        return (
            f"ExecStopPost={shlex.join([*COMMAND, 'finish-job', self.room.loan.job])}",
            # At a shutdown it stops while Docker is still there, and only this gets the signal.
            "After=docker.service",
            "KillMode=mixed",
            f"TimeoutStopSec={4 * GRACE_SECONDS}",
            "OOMScoreAdjust=1000",
        )

    def run(self, progress: Progress) -> None:
        loan = replace(self.room.loan, displaced={})
        progress("waiting for the host's other changes")
        with exclusively(recovery.LOCK):
            if (room := self.room.run()).refusal:
                raise Failure(room.refusal)
            for version in (*room.stopping, *room.kept_asleep):
                loan.displace(version)
            write_run(loan.job, begun := Run(time.time()))
            with change_loans() as loans:
                loans.append(loan)
            if loan not in read_loans():
                raise Failure("it was not started, since /run is full")
        try:
            argv = self._prepare()
            for version in room.stopping:
                print(f"sparkform: stopping {version.service} to make room", flush=True)
                traffic.stop(version.unit, version, progress)
                run("systemctl", "reset-failed", version.unit, check=False)
            progress("waiting for memory")
            rank, uses_gpu = NO_ENGINE + loan.job, ALL_GPUS[0] in self.argv
            prestart.take_turn(loan.unit, rank, loan.claim, drop_cache=uses_gpu)
        except Failure as failure:
            ending = Ending("failed", _NOT_STARTED, f"could not start: {failure}")
            write_run(loan.job, replace(begun, ending=ending))
            raise
        finally:
            (STARTS / f"{loan.unit}.json").unlink(missing_ok=True)
        client = subprocess.Popen(argv, env=os.environ | self.variables)
        attempt(lambda: progress.announce(Status(stage=RUNNING)))
        ending = _attend(client, loan, self.seconds) or _ending_of(client.returncode, loan)
        write_run(loan.job, replace(begun, ending=ending))
        # earlyoom waits for this process before it picks another, and memory takes time to return.
        deadline = time.monotonic() + _RETURN_SECONDS
        while memory.shortage(_FLOORS) and time.monotonic() < deadline:
            time.sleep(0.1)

    def _prepare(self) -> list[str]:
        """Do what may fail while every service still runs."""
        unit = self.room.loan.unit
        launch.take_away(unit)
        if ALL_GPUS[0] in self.argv:
            RefreshCdi().run()
        network.set_up()
        attempt(traffic.router().follow_interfaces)
        files = {slot: text.encode() for slot, text in self.files.items()}
        launch.hand_over(files, unit, self.image, self.user)
        return launch.as_run(self.argv, self.image)


class StopJob(Request[None]):
    job: str

    def run(self) -> None:
        run("systemctl", "stop", unit_of(work_of(self.job)), check=False)
        if any(loan.job == self.job for loan in read_loans()):
            raise Failure(f"{self.job} could not be stopped; `sparkform logs {self.job}` says why")


def _attend(client: "subprocess.Popen[bytes]", loan: Loan, seconds: int) -> Ending | None:
    """Wait for Docker's client, and say why if the job had to be ended."""
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    # If earlyoom is the first to see a shortage, it picks this name and waits for this process.
    attempt(lambda: Path("/proc/self/comm").write_text(FIRST_TO_END))
    limit = time.monotonic() + (seconds or inf)
    ending, deadline, blamed_at = None, inf, inf
    while client.poll() is None:
        now = time.monotonic()
        if not (short := memory.shortage(_FLOORS)):
            blamed_at = inf
        elif blamed_at == inf:
            blamed_at = now if _is_most_to_blame(loan) else now + _OTHERS_SECONDS
        if now >= min(blamed_at, deadline):
            ending = ending or Ending("out of memory", _KILLED, f"was ended, since {short}")
            kill(loan)
            client.kill()
        elif not ending and (signals or now > limit):
            late = Ending("timed out", _TIMED_OUT, "was ended, since it had passed its `time`")
            ending, deadline = STOPPED if signals else late, now + GRACE_SECONDS + 5
            # Docker sends the signal that the image asks for.
            stop = DOCKER, "stop", "-t", str(GRACE_SECONDS), container_name(loan.unit)
            subprocess.Popen(stop, stdout=subprocess.DEVNULL)
        time.sleep(0.1)
    return ending


def _is_most_to_blame(loan: Loan) -> bool:
    def beyond_its_claim(one: Loan) -> int:
        return memory.held_by(processes_of(one.holder)) - one.claim

    # A lone job is not measured, since nvidia-smi is slow on a host that is short of memory.
    return len(loans := read_loans()) < 2 or max(loans, key=beyond_its_claim).job == loan.job


def _ending_of(status: int, loan: Loan) -> Ending:
    if not status:
        return Ending("succeeded", 0, "succeeded")
    if launch.passed_limit(loan.unit):
        cause = f"took more than its `memory` of {format_size(loan.claim)}, and was ended"
        return Ending("out of memory", _KILLED, cause)
    # Below zero, a signal has ended the client.
    status = status if status > 0 else 128 - status
    return Ending("failed", status, f"failed with status {status}")
