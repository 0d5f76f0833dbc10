"""How each job's last run began and ended."""

import time
from contextlib import suppress
from dataclasses import field

from sparkform.agent.paths import RUNTIME, STATE
from sparkform.agent.protocol import Data, Query, encode
from sparkform.agent.records import read_note, read_state, write_state
from sparkform.agent.system import exclusively, write_note
from sparkform.resources.units.host.loans import read_loans

RUNS = STATE / "runs.json"
# Outranks the record, for a job that has filled the disk.
_NOTE = RUNTIME / RUNS.name


class Ending(Data):
    # For a table; and what `run` exits with.
    word: str
    status: int
    # It follows the job's name in a sentence.
    cause: str


class Run(Data):
    started: float
    ending: Ending | None = None
    # Set once its container has gone.
    ended: float = 0


class _Runs(Data):
    by_job: dict[str, Run] = field(default_factory=dict)


def read_runs() -> dict[str, Run]:
    return (read_state(_Runs, RUNS) or _Runs()).by_job | read_note(_Runs, _NOTE).by_job


def write_run(job: str, run: Run) -> None:
    with exclusively(_NOTE.with_suffix(".lock")):
        write_note(_NOTE, stored := encode(_Runs(read_runs() | {job: run})))
        with suppress(OSError):
            write_state(RUNS, stored)


def work_of(job: str) -> str:
    """Give its name among the agent's long work, from which its unit has its own."""
    return f"run-{job}"


class ReadRuns(Query[dict[str, Run]]):
    def run(self) -> dict[str, Run]:
        return read_runs()


class AwaitEnd(Query[Run | None]):
    """Give the job's run once it has given its memory back, or None after a minute."""

    job: str

    def run(self) -> Run | None:
        deadline = time.monotonic() + 60
        while any(loan.job == self.job for loan in read_loans()):
            if time.monotonic() > deadline:
                return None
            time.sleep(0.2)
        return read_runs()[self.job]
