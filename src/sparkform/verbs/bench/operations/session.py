"""What every measurement needs: its hosts to itself, a watch on their clocks, and a record."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass

import gevent
from gevent.event import Event
from gevent.lock import RLock

from sparkform.agent import gpu_clock
from sparkform.agent.protocol import encode
from sparkform.runtime.remote import Remote, here, remote_of
from sparkform.runtime.run import Refusal
from sparkform.verbs.bench.host.results import KeepResults

_SAMPLE_SECONDS = 1
_TURNS: dict[str, RLock] = defaultdict(RLock)


@dataclass(frozen=True)
class Measurement:
    # A service or a link, how it was measured, and which of its speeds this is.
    subject: str
    method: str
    test: str
    value: float
    unit: str = "tokens/s"
    model: str | None = None
    tokens: int | None = None
    depth: int | None = None
    published: float | None = None
    ceiling: float | None = None
    # What an interface says of itself, which is no measurement.
    reported: float | None = None

    @property
    def identity(self) -> str:
        """Results compare only if this is the same."""
        return " | ".join(map(str, (self.subject, self.method, self.test, self.model, self.depth)))


def remotes(names: Iterable[str]) -> dict[str, Remote]:
    """Give those of the hosts that are in the run."""
    hosts = here().run.hosts()
    return {name: remote_of(hosts[name]) for name in names if name in hosts}


@contextmanager
def undisturbed(names: Iterable[str]) -> Iterator[None]:
    """Have the measurements that share a host take turns."""
    with ExitStack() as stack:
        for name in sorted(names):
            stack.enter_context(_TURNS[name])
        yield


@contextmanager
def clocks_watched(hosts: dict[str, Remote]) -> Iterator[None]:
    """Sample the GPUs' clocks meanwhile, since a stuck one shows only under load."""
    done = Event()

    def watch(remote: Remote) -> str:
        samples = []
        with suppress(Refusal):
            while found := remote.call(gpu_clock.SampleClock()):
                samples += found
                if done.wait(_SAMPLE_SECONDS):
                    break
        return ". ".join(gpu_clock.judge(samples) or ())

    for remote in hosts.values():
        remote.hold()
    watchers = {name: gevent.spawn(watch, remote) for name, remote in hosts.items()}
    try:
        yield
    finally:
        done.set()
    for name, watcher in watchers.items():
        if finding := watcher.get():
            # One for each host, however many services showed it.
            here().run.report(name).findings["clock"] = finding


def record(host: str, results: list[Measurement], setting: dict[str, str]) -> None:
    """Report them, each beside the host's last. `setting` is what might explain a change."""
    values = {result.identity: result.value for result in results}
    last = here().call(KeepResults(values, setting))
    for result in results:
        report(host, "results", asdict(result) | {"last": encode(last.get(result.identity))})


def report(host: str, kind: str, finding: object) -> None:
    """A `kind` is results, notes, or warnings, which fail the command."""
    here().run.report(host).findings.setdefault(kind, []).append(finding)
