"""Have the gateway send requests only to units that are fit for them, and drain one that stops.

Nothing here is remembered in HAProxy. Whoever looks next, a switch, a request or the watch, works
it out again from the records and from what runs.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from sparkform.agent import haproxy
from sparkform.agent.network import read_key, sockets
from sparkform.agent.paths import API_KEY, GATEWAY
from sparkform.agent.system import Failure, exclusively, process_stat
from sparkform.agent.systemd import UnitState, process_states, unit_state
from sparkform.agent.unit_text import revision
from sparkform.resources.units.host.seen import is_frozen
from sparkform.resources.units.host.starts import Start, read_start, write_start
from sparkform.resources.units.records import Record, Version, read_records, record_of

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


def admit() -> dict[str, Version]:
    """Open each route that has a unit fit for it, and close the others. Give those, by route."""
    if not haproxy.CONTROL.exists():
        return {}
    with exclusively(GATEWAY / "admit.lock"):
        records, fit = read_records(), {}
        for unit, state in process_states(*records).items():
            version = fit_version(records[unit], state, read_start(unit))
            if version and version.takes_requests:
                fit[haproxy.route_of(version.called)] = version
        commands = []
        for server in (name for name in haproxy.servers() if name.endswith("/engine")):
            route = server.removeprefix("serve_").removesuffix("/engine")
            if version := fit.get(route):
                key = read_key(version.secrets.get(API_KEY))
                commands += haproxy.opening(route, version.port, key)
            else:
                commands.append(f"disable server {server}")
        haproxy.command(*commands)
    return fit


def note_passed(unit: str) -> None:
    if haproxy.CONTROL.exists():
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
    """Only for the clients that are there now: with no gateway, others keep coming."""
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
