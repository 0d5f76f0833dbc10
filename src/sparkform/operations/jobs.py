"""Start long work on a host, and follow it."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from sparkform.onhost.system import Json
from sparkform.operations.change import Change, converging
from sparkform.operations.progress import Meter
from sparkform.operations.remote import Remote, explained, here
from sparkform.operations.run import Refusal
from sparkform.target.node import Node

_POLL_SECONDS = 1 if sys.stderr.isatty() else 3


@dataclass(frozen=True)
class Job:
    name: str
    label: str
    # `module.function` of sparkform.onhost, and its arguments.
    program: str
    request: Json
    properties: list[str] = field(default_factory=list)
    # Sends what the job needs from the controller.
    upload: Callable[[], None] | None = None
    # Another way to the same end, tried if this one fails.
    fallback: Callable[[], "Job"] | None = None

    def start(self, remote: Remote) -> None:
        if self.upload and not remote.call("jobs.is_running", name=self.name):
            self.upload()
        request = {"program": self.program, "request": self.request, "properties": self.properties}
        if remote.call("jobs.start", name=self.name, **request)["joined"]:
            remote.say(f"{self.label}: joining the work that an earlier run started")

    def complete(self, remote: Remote) -> Json:
        self.start(remote)
        return self.finish(remote)

    def finish(self, remote: Remote) -> Json:
        status = follow(remote, {self.name: self.label})[self.name]
        if "error" in status:
            raise Refusal(f"{self.label}: {explained(status)}")
        result: Json = status["result"]
        return result


class Pending(list[Job]):
    """A host's jobs that have been started and not yet waited for."""


def follow(remote: Remote, labels: dict[str, str], stage: str | None = None) -> dict[str, Json]:
    """Wait until a job ends or reaches `stage`, and return the status of each that did."""
    meters = {name: Meter(remote, label) for name, label in labels.items()}
    while True:
        statuses = remote.call("jobs.wait", names=list(labels), seconds=_POLL_SECONDS, stage=stage)
        arrived = {
            n: s for n, s in statuses.items() if "ended" in s or (stage and s.get("stage") == stage)
        }
        if arrived:
            return arrived
        for name, status in statuses.items():
            if status:
                meters[name].show(status["doing"], status["done"], status["total"])


def outwait(remote: Remote, name: str) -> None:
    """Joining another run's job would pass off its outcome as this run's."""
    follow(remote, {name: f"an earlier run's {name}"})


@converging
def finished(node: Node) -> Iterator[Change]:
    """Wait for the builds and downloads that earlier operations started."""
    remote = here()
    pending = remote.run.board(Pending, node.name)

    def wait() -> None:
        jobs = {job.name: job for job in pending}
        pending.clear()
        while jobs:
            for name, status in follow(remote, {n: job.label for n, job in jobs.items()}).items():
                job = jobs.pop(name)
                if "error" not in status:
                    remote.say(f"{job.label}: ready")
                elif job.fallback:
                    remote.say(f"{job.label}: {status['error']}; trying another way")
                    jobs[name] = job.fallback()
                    jobs[name].start(remote)
                else:
                    raise Refusal(f"{job.label}: {explained(status)}")

    if pending:
        yield Change(wait)
