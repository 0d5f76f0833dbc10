"""Have the gateway send requests only to units that are fit for them, and drain one that stops.

The gateway remembers none of it. Whoever looks next, a switch, a request or the watch, works
it out again from the records and from what runs.
"""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from sparkform.agent.network import sockets
from sparkform.agent.programs import ROUTER
from sparkform.agent.system import Failure, process_stat
from sparkform.agent.systemd import UnitState, is_up, unit_state
from sparkform.resources.units.host import lifecycle, loading
from sparkform.resources.units.host.seen import is_frozen, read_seen
from sparkform.resources.units.host.starts import Start, read_start, write_start
from sparkform.resources.units.records import Record, Version, record_of

# Every client gets this long, and after that only an answer that has moved within as long.
DRAIN_SECONDS = 300
# An answer that is not streamed shows nothing until its end. The gateway waits as long for one.
SILENT_SECONDS = 7200


def fit_version(record: Record, state: UnitState, start: Start) -> Version | None:
    """Give the version that runs, if it should be sent requests. Read `start` before `state`."""
    is_noted = start.invocation == state["InvocationID"]
    # Its probe calls this as its last step.
    has_just_answered = is_noted and (state["SubState"], start.stage) == ("start-post", "ready")
    if not has_just_answered and (state["ActiveState"] != "active" or state.get("Job")):
        return None
    if not is_noted:
        # A full /run took no note of this start.
        return None if record.trial or record.doubt else record.current
    if start.drained_by and process_stat(start.drained_by):
        return None
    if record.trial and start.has_passed and start.revision == record.trial.revision:
        return record.trial
    is_on_trial = record.trial and record.version_with(start.revision) is record.trial
    is_proven = record.is_current(start.revision)
    return None if record.doubt or (is_on_trial and not is_proven) else record.current


def is_fit(unit: str) -> bool:
    record, start = record_of(unit), read_start(unit)
    return bool(fit_version(record, unit_state(unit), start))


class Router(Protocol):
    """What a host's gateway does for its units. On a host with none, it does nothing."""

    def admit(self) -> object:
        """Send requests to each unit that is fit for them, and to no other."""

    def by_last_use(self, versions: Iterable[Version]) -> list[str]:
        """Give their units, the least recently used first."""

    def follow_interfaces(self) -> None:
        """Listen on a network that has just been made."""


def router() -> Router:
    """The gateway is built on units, so they know it only by this."""
    return cast(Router, import_module(ROUTER))


def admit() -> None:
    router().admit()


def note_passed(unit: str) -> None:
    write_start(unit, replace(read_start(unit), has_passed=True))
    admit()


def stop(
    unit: str,
    running: Version | None,
    progress: Callable[[str], None],
    going: Collection[str] = (),
) -> None:
    """Let what is `running` finish its answers, and stop it once no engine that stays measures."""
    if set(loading.measuring()) - {unit, *going} and not is_up(unit):
        return lifecycle.stop(unit)
    # It goes on serving through most of that wait.
    with loading.freeing(progress, going := [unit, *going]):
        pass
    with drained([running] if running else [], progress), loading.freeing(progress, going):
        return lifecycle.stop(unit)


@contextmanager
def drained(versions: Sequence[Version], progress: Callable[[str], None]) -> Iterator[None]:
    """Hold new requests back, wait for those in flight, and leave the block to stop the units."""
    running: list[Version] = []
    try:
        # Whatever fails here must not keep a rollback from stopping them.
        with suppress(Failure, OSError):
            running = [one for one in versions if one.takes_requests and _can_answer(one)]
            for version in running:
                write_start(version.unit, replace(read_start(version.unit), drained_by=os.getpid()))
            if running:
                admit()
            _wait_for_clients(running, progress)
        yield
    finally:
        for version in running:
            write_start(version.unit, replace(read_start(version.unit), drained_by=0))


class Client(NamedTuple):
    """One connection, as the engine's end sees it."""

    ends: tuple[str, ...]
    received: int
    sent: int
    # The seconds since it last did each.
    since_received: float
    since_sent: float

    @classmethod
    def of(cls, line: str) -> "Client":
        """`ss` leaves out a figure that is 0."""
        figures = dict(re.findall(r"(\w+):(\d+)", line))
        return cls(
            ends=tuple(line.split()[2:4]),
            received=int(figures.get("bytes_received", 0)),
            sent=int(figures.get("bytes_sent", 0)),
            since_received=int(figures.get("lastrcv", 0)) / 1000,
            since_sent=int(figures.get("lastsnd", 0)) / 1000,
        )

    def is_being_answered(self, is_engine_working: bool) -> bool:
        if not self.received:
            return False
        is_unanswered = not self.sent or self.since_received < self.since_sent
        is_awaited = is_unanswered and self.since_received < SILENT_SECONDS
        return is_awaited or is_engine_working or self.since_sent < DRAIN_SECONDS


def _wait_for_clients(versions: Sequence[Version], progress: Callable[[str], None]) -> None:
    """Wait for the clients that are connected now. With no gateway, new ones would never end."""
    waiting, deadline = _clients(versions), time.monotonic() + DRAIN_SECONDS
    names = ", ".join(version.service for version in versions)
    while waiting:
        progress(f"{names}: waiting for requests in flight")
        time.sleep(0.05)
        earlier = {one.ends: one.received for one in waiting}
        waiting = [one for one in _clients(versions) if one.ends in earlier]
        if (now := time.monotonic()) > deadline:
            works = any(now - read_seen(one.unit).worked < DRAIN_SECONDS for one in versions)
            # One that has sent more has had its answer, and may go on asking for ever.
            same = (one for one in waiting if one.received == earlier[one.ends])
            waiting = [one for one in same if one.is_being_answered(works)]


def _can_answer(version: Version) -> bool:
    state = unit_state(version.unit)
    return state["ActiveState"] == "active" and not is_frozen({int(state["MainPID"])})


def _clients(versions: Sequence[Version]) -> list[Client]:
    ports = " or ".join(f"sport = :{version.port}" for version in versions)
    selection = "--info", "--oneline", "state", "established", ports
    lines = sockets(*selection, with_processes=False) if ports else ""
    return list(map(Client.of, lines.splitlines()))
