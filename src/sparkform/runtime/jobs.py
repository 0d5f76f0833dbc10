"""Start long work on a host, and follow it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sparkform.agent.jobs import FindJob, Job, StartJob, Status, WaitForJobs
from sparkform.agent.protocol import R, Request
from sparkform.runtime.progress import Meter
from sparkform.runtime.remote import Remote

_POLL_SECONDS = 1 if sys.stderr.isatty() else 3
Call = Callable[[WaitForJobs], dict[str, Status]]


@dataclass(frozen=True)
class Task:
    """A job that goes on in the background."""

    # It gives nothing, or lines for the owner.
    job: Job[Any]
    # Starts another way to the same end, if this one fails.
    fallback: Callable[[], "Task"] | None = None


def start(remote: Remote, job: Job[Any], upload: Callable[[], None] | None = None) -> None:
    """Start it, or join the same request. `upload` first sends what it needs from here."""
    while True:
        occupant = remote.call(FindJob(job)) if upload else None
        if upload and not occupant:
            upload()
        if not (occupant := occupant or remote.call(StartJob(job))):
            return None
        if occupant.is_same_request:
            return remote.say(f"{job.label}: joining the work that an earlier run started")
        outwait(remote, job.name)


def finish(remote: Remote, job: Job[R], call: Call | None = None) -> R:
    status = follow(remote, {job.name: job.label}, call=call)[job.name]
    return remote.result(job.run, status, f"{job.label}: ")


def perform(remote: Remote, request: Request[R] | Job[R], call: Call | None = None) -> R:
    if isinstance(request, Request):
        return remote.call(request)
    start(remote, request)
    return finish(remote, request, call)


def reach(remote: Remote, job: Job[Any], stage: str | None) -> Status:
    """Wait until a job ends or reaches `stage`."""
    return follow(remote, {job.name: job.label}, stage)[job.name]


def follow(
    remote: Remote, labels: dict[str, str], stage: str | None = None, call: Call | None = None
) -> dict[str, Status]:
    """Show progress until a job ends or reaches `stage`, and give the status of each that did."""
    meters = {name: Meter(remote, label) for name, label in labels.items()}
    while True:
        statuses = (call or remote.call)(WaitForJobs(list(labels), _POLL_SECONDS, stage))
        arrived = {n: s for n, s in statuses.items() if s.ended or (stage and s.stage == stage)}
        if arrived:
            return arrived
        for name, status in statuses.items():
            if status.doing:
                meters[name].show(status.doing, status.done, status.total)


def outwait(remote: Remote, name: str) -> None:
    """Wait for another run's job, whose outcome is not this run's."""
    follow(remote, {name: f"an earlier run's {name}"})


def finish_background(remote: Remote) -> None:
    tasks = {task.job.name: task for task in remote.background}
    remote.background.clear()
    while tasks:
        for name, status in follow(remote, {n: t.job.label for n, t in tasks.items()}).items():
            task = tasks.pop(name)
            if status.error and task.fallback:
                remote.say(f"{task.job.label}: {status.error}; trying another way")
                tasks[name] = task.fallback()
            else:
                for line in remote.result(task.job.run, status, f"{task.job.label}: ") or ():
                    remote.warn(line)
                remote.say(f"{task.job.label}: ready")
