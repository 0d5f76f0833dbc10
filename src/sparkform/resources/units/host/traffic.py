"""Have the gateway send requests only to units that are fit for them, and drain one that stops.

The gateway remembers none of it. Whoever looks next, a switch, a request or the watch, works
it out again from the records and from what runs.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from typing import Protocol, cast

from sparkform.agent.network import sockets
from sparkform.agent.programs import ROUTER
from sparkform.agent.system import Failure, process_stat
from sparkform.agent.systemd import UnitState, unit_state
from sparkform.agent.unit_text import revision
from sparkform.resources.units.host.seen import is_frozen
from sparkform.resources.units.host.starts import Start, read_start, write_start
from sparkform.resources.units.records import Record, Version, record_of

# Requests in flight get this long to finish.
DRAIN_SECONDS = 300


def fit_version(record: Record, state: UnitState, start: Start) -> Version | None:
    """Give the version that runs, if it should be sent requests."""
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
    if record.trial and start.has_passed and start.revision == revision(record.trial.text):
        return record.trial
    is_on_trial = record.trial and record.version_with(start.revision) is record.trial
    is_proven = record.current and revision(record.current.text) == start.revision
    return None if record.doubt or (is_on_trial and not is_proven) else record.current


def is_fit(unit: str) -> bool:
    record = record_of(unit)
    return bool(fit_version(record, unit_state(unit), read_start(unit)))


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


@contextmanager
def drained(versions: Sequence[Version], progress: Callable[[str], None]) -> Iterator[None]:
    """Hold new requests back, wait for those in flight, and leave the block to stop the units."""
    running: list[Version] = []
    # Whatever fails here must not keep a rollback from stopping them.
    with suppress(Failure, OSError):
        running = [one for one in versions if one.takes_requests and _can_answer(one)]
        _mark(running, os.getpid())
        _outwait(running, progress)
    try:
        yield
    finally:
        for version in running:
            write_start(version.unit, replace(read_start(version.unit), drained_by=0))


def _outwait(versions: Sequence[Version], progress: Callable[[str], None]) -> None:
    """Wait for the clients that are connected now. With no gateway, new ones would never end."""
    waiting, deadline = _clients(versions), time.monotonic() + DRAIN_SECONDS
    names = ", ".join(version.service for version in versions)
    while waiting and time.monotonic() < deadline:
        progress(f"{names}: waiting up to {DRAIN_SECONDS} s for requests in flight")
        time.sleep(0.05)
        waiting &= _clients(versions)


def _can_answer(version: Version) -> bool:
    state = unit_state(version.unit)
    return state["ActiveState"] == "active" and not is_frozen({int(state["MainPID"])})


def _mark(versions: Sequence[Version], drainer: int) -> None:
    for version in versions:
        write_start(version.unit, replace(read_start(version.unit), drained_by=drainer))
    if versions:
        admit()


def _clients(versions: Sequence[Version]) -> set[tuple[str, ...]]:
    """Give both ends of each connection to them."""
    ports = " or ".join(f"sport = :{version.port}" for version in versions)
    lines = sockets("state", "established", ports, with_processes=False) if ports else ""
    return {tuple(line.split()[2:4]) for line in lines.splitlines()}
