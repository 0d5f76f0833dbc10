"""Long work as transient units, which outlive the controller and which the next run joins."""

import json
import os
import time
from contextlib import suppress
from dataclasses import field
from hashlib import sha256
from typing import Any, Generic

from sparkform.agent.paths import COMMAND, JOBS
from sparkform.agent.protocol import Data, Message, Outcome, R, Request, attempt, decode, encode
from sparkform.agent.system import read_json, run, tail, write_file, write_json
from sparkform.agent.systemd import JOB_PREFIX, is_up


class Status(Outcome):
    doing: str = ""
    done: int = 0
    total: int = 0
    # Where it waits for the controller, with its port, or its groups that have failed.
    stage: str | None = None
    port: int = 0
    failed: list[str] = field(default_factory=list)
    ended: bool = False


class Progress:
    """How a running job tells the controller what it is doing."""

    def __init__(self, name: str) -> None:
        self._path = JOBS / f"{name}.status"
        self._last = "", 0.0

    def __call__(self, doing: str, done: int = 0, total: int = 0) -> None:
        if doing != self._last[0] or time.monotonic() - self._last[1] > 0.5:
            self._last = doing, time.monotonic()
            # A full /run must not cut short the work, least of all a rollback.
            with suppress(OSError):
                self.announce(Status(doing=doing, done=done, total=total))

    def announce(self, status: Status) -> None:
        write_json(self._path, encode(status), 0o600)


class Job(Message, Generic[R]):
    """Only the same request joins it. A field with `compare=False` says how, and not what."""

    # Jobs of one name never run together.
    name: str
    # What the owner reads beside its progress.
    label: str = field(compare=False)

    def unit_properties(self) -> tuple[str, ...]:
        return ()

    def run(self, progress: Progress) -> R:
        raise NotImplementedError


class Occupant(Data):
    is_same_request: bool


class FindJob(Request[Occupant | None]):
    """Look for a job that is running under this one's name."""

    job: Job[Any]

    def run(self) -> Occupant | None:
        if not is_running(self.job.name):
            return None
        digest = JOBS / f"{self.job.name}.digest"
        return Occupant(digest.exists() and digest.read_text() == _digest(self.job))


class StartJob(FindJob):
    """Start it, unless one is found."""

    def run(self) -> Occupant | None:
        if occupant := super().run():
            return occupant
        name = self.job.name
        for suffix in ("status", "message"):
            (JOBS / f"{name}.{suffix}").unlink(missing_ok=True)
        write_json(JOBS / f"{name}.request", encode(self.job), 0o600)
        write_file(JOBS / f"{name}.digest", _digest(self.job), 0o600)
        options = [f"--property={setting}" for setting in self.job.unit_properties()]
        unit = f"--unit={unit_of(name)}", f"--description=sparkform: {name}"
        run("systemd-run", "--collect", "--quiet", *unit, *options, *COMMAND, "jobs", name)
        return None


class WaitForJobs(Request[dict[str, Status]]):
    """Give each job's status, as soon as one has ended or reached `stage`, or the time is up."""

    names: list[str]
    seconds: float
    stage: str | None = None

    def run(self) -> dict[str, Status]:
        deadline = time.monotonic() + self.seconds
        while time.monotonic() < deadline:
            found = {name: _status(name) for name in self.names}
            if any(s.ended or (self.stage and s.stage == self.stage) for s in found.values()):
                # A job's name is free again only once its unit has gone.
                while any(found[name].ended and is_running(name) for name in found):
                    time.sleep(0.02)
                return found
            time.sleep(0.05)
        return {name: _status_or_death(name) for name in self.names}


def unit_of(name: str) -> str:
    return f"{JOB_PREFIX}{name}.service"


def is_running(name: str) -> bool:
    return is_up(unit_of(name))


def main(arguments: list[str]) -> None:
    os.umask(0o022)
    progress, path = Progress(arguments[0]), JOBS / f"{arguments[0]}.request"
    request = read_json(path)
    path.unlink()
    outcome = attempt(lambda: decode(Job, request).run(progress))
    progress.announce(Status(**vars(outcome), ended=True))


def _digest(job: Job[Any]) -> str:
    return sha256(json.dumps(encode(job, for_comparing=True), sort_keys=True).encode()).hexdigest()


def _status(name: str) -> Status:
    # An earlier release's job may still be running.
    return decode(Status, read_json(JOBS / f"{name}.status"), strict=False)


def _status_or_death(name: str) -> Status:
    is_alive, status = is_running(name), _status(name)
    if is_alive or status.ended:
        return status
    log = run("journalctl", "--unit", unit_of(name), "--lines=20", "--output=cat", check=False)
    return Status(error="it was killed before it finished", log=tail(log.stdout), ended=True)
