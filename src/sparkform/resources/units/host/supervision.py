"""The watch's work on any unit: end one that is hung, and start one that nothing else will."""

import os
import re
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from sparkform.agent.paths import WATCH_NOTES
from sparkform.agent.protocol import encode
from sparkform.agent.system import format_size, process_stat, processes_in, run, write_note
from sparkform.agent.systemd import STARTING, UnitState, unit_state
from sparkform.resources.units.host import lifecycle, memory
from sparkform.resources.units.host.loans import read_loans
from sparkform.resources.units.host.needs import absent_disks
from sparkform.resources.units.host.probe import probe_of
from sparkform.resources.units.host.seen import QUIET_SECONDS, Seen, is_frozen, read_seen
from sparkform.resources.units.host.starts import read_start
from sparkform.resources.units.records import Record, Version, latest_versions

# One that fails its probe while it computes gets this long.
BUSY_SECONDS = 300
# After this long in good health, earlier restarts no longer lengthen the next one's delay.
FORGIVE_SECONDS = 120
_CPU_TICKS = slice(12, 14)


# Looks at a running version and its processes, notes any progress, and gives any fault.
Judge = Callable[[Version, set[int], Seen], str | None]


def supervise(unit: str, record: Record, judge: Judge) -> None:
    state, start = unit_state(unit), read_start(unit)
    if not (version := record.version_with(start.revision) or record.latest):
        return
    if _is_stranded(record, state, has_started=bool(start.invocation)):
        lifecycle.resume(unit)
    if state["ActiveState"] == "activating":
        # RequiresMountsFor follows no link.
        lifecycle.resume(*absent_disks(version))
    if state["SubState"] not in ("running", *STARTING) or state["MainPID"] == "0":
        return
    seen, now, pids = read_seen(unit), time.monotonic(), processes_of(version)
    # After a gap in the watch, nothing is known of the time between.
    if seen.invocation != state["InvocationID"] or now - seen.looked > QUIET_SECONDS:
        seen = Seen(state["InvocationID"], since=now, looked=now, moved=now)
    seen.look(now, cpu_seconds(pids), has_ranks=bool(version.group and version.cgroup))
    is_running = state["SubState"] == "running"
    # While it loads, its probe keeps the time.
    fault = judge(version, pids, seen) if is_running else judge_life(version, pids, seen)
    if fault:
        _end(unit, seen.invocation, fault)
    elif not is_running:
        seen.since = now
    elif seen.moved - seen.since > FORGIVE_SECONDS and state["NRestarts"] != "0":
        run("systemctl", "reset-failed", unit)
    write_note(WATCH_NOTES / f"{unit}.json", encode(seen))


def relieve_shortage(records: Mapping[str, Record]) -> None:
    """End the unit that is furthest beyond its claim, if the host is about to freeze."""
    if not (short := memory.shortage()):
        return
    units = [one for one in latest_versions(records) if not one.is_essential]
    # A job goes before any service.
    pids = [(one, processes_of(one)) for one in [loan.holder for loan in read_loans()] or units]
    beyond = {one.unit: memory.held_by(own) - one.claim for one, own in pids if own}
    # The figure may have been of a moment, or earlyoom may have acted meanwhile.
    if beyond and memory.shortage():
        unit = max(beyond, key=beyond.__getitem__)
        _end(unit, unit_state(unit)["InvocationID"], short)


def beyond_its_limit(version: Version, pids: set[int]) -> str | None:
    """For a program whose `memory` is a limit. Its control group counts none of the GPU's."""
    if memory.on_the_gpu(pids) and (held := memory.held_by(pids)) > version.claim:
        size, limit = format_size(held), format_size(version.claim)
        return f"with the GPU's it holds {size}, which is more than its `memory` of {limit}"
    return None


def judge_life(version: Version, pids: set[int], seen: Seen) -> str | None:
    """For a program that shows no more than that it is there."""
    seen.moved = seen.moved if is_frozen(pids) else seen.looked
    return seen.fault(QUIET_SECONDS)


def judge_health(version: Version, pids: set[int], seen: Seen) -> str | None:
    """For a program that must go on passing its probe."""
    if not is_frozen(pids) and not probe_of(version).run():
        seen.moved = seen.looked
    return seen.fault(BUSY_SECONDS)


def processes_of(version: Version) -> set[int]:
    return processes_in(f"/({re.escape(version.unit)}|{re.escape(version.cgroup or version.unit)})")


def cpu_seconds(pids: set[int]) -> float:
    ticks = sum(int(count) for pid in pids for count in process_stat(pid)[_CPU_TICKS])
    return ticks / os.sysconf("SC_CLK_TCK")


def _is_stranded(record: Record, state: UnitState, has_started: bool) -> bool:
    """systemd never retries a start whose mount did not come. A stop by hand is respected."""
    if not record.current or record.parked or state.get("Job"):
        return False
    is_left = state["ActiveState"] == "inactive" and not has_started and _boots(state)
    return is_left or state["SubState"] == "auto-restart-queued"


def _boots(state: UnitState) -> bool:
    unit = Path(state["FragmentPath"])
    return (unit.parent / "multi-user.target.wants" / unit.name).is_symlink()


def _end(unit: str, invocation: str, fault: str) -> None:
    if unit_state(unit)["InvocationID"] != invocation:
        return
    # With these fields the line is in the unit's own journal, and in the log of this run of it.
    fields = {"OBJECT_SYSTEMD_UNIT": unit, "INVOCATION_ID": invocation, "PRIORITY": 4}
    fields["MESSAGE"] = f"sparkform: the watchdog ends {unit}: {fault}"
    entry = "".join(f"{name}={value}\n" for name, value in fields.items())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal, suppress(OSError):
        journal.sendto(entry.encode(), "/run/systemd/journal/socket")
    run("systemctl", "kill", "--signal=SIGKILL", unit, check=False)
    run("systemctl", "thaw", unit, check=False)
