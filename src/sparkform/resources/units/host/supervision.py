"""The watch's work on any unit: end one that is hung, and start one that nothing else will."""

import os
import re
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import field
from pathlib import Path

from sparkform.agent.paths import WATCH_NOTES
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import read_note
from sparkform.agent.system import process_stat, processes_in, run, write_note
from sparkform.agent.systemd import STARTING, UnitState, unit_state
from sparkform.resources.units.host import lifecycle
from sparkform.resources.units.host.needs import absent_disks
from sparkform.resources.units.host.probe import lack_of
from sparkform.resources.units.host.starts import migrated_start
from sparkform.resources.units.records import Record, Version

# A unit that neither gets on nor uses the processor for this long is hung.
QUIET_SECONDS = 45
# One that fails its probe while it computes gets this long.
BUSY_SECONDS = 300
# After this long in good health, earlier restarts no longer lengthen the next one's delay.
FORGIVE_SECONDS = 120
# Answering the watch itself takes less of a core than this.
_IDLE_SHARE = 0.01
_STATE, _CPU_TICKS = 1, slice(12, 14)


class Seen(Data):
    """What the watch has seen of one run of a unit. Times are monotonic."""

    invocation: str = ""
    since: float = 0
    looked: float = 0
    # When it last got on with its work or had none, and the figures that showed it.
    moved: float = 0
    figures: list[str] = field(default_factory=list)
    traffic: list[str] = field(default_factory=list)
    # When it last used the processor, and its seconds of that so far.
    computed: float = 0
    cpu_seconds: float = 0

    @property
    def quiet_seconds(self) -> float:
        return self.looked - max(self.moved, self.computed)

    def look(self, now: float, cpu_seconds: float) -> None:
        if cpu_seconds - self.cpu_seconds > _IDLE_SHARE * (now - self.looked):
            self.computed = now
        self.looked, self.cpu_seconds = now, cpu_seconds

    def fault(self, patience: float) -> str | None:
        """One step of a slow model may take `patience` seconds, all of them spent computing."""
        stalled = self.looked - self.moved
        is_hung = self.quiet_seconds > QUIET_SECONDS or stalled > patience
        return f"it has made no progress for {stalled:.0f} s" if is_hung else None


# Looks at a running version and its processes, notes any progress, and gives any fault.
Judge = Callable[[Version, set[int], Seen], str | None]


def supervise(unit: str, record: Record, judge: Judge) -> None:
    state, start = unit_state(unit), migrated_start(unit, record)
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
    seen.look(now, cpu_seconds(pids))
    is_running = state["SubState"] == "running"
    # While it loads, its probe keeps the time.
    if fault := judge(version, pids, seen) if is_running else judge_life(version, pids, seen):
        _end(unit, seen.invocation, fault)
    elif not is_running:
        seen.since = now
    elif seen.moved - seen.since > FORGIVE_SECONDS and state["NRestarts"] != "0":
        run("systemctl", "reset-failed", unit)
    write_note(WATCH_NOTES / f"{unit}.json", encode(seen))


def judge_life(version: Version, pids: set[int], seen: Seen) -> str | None:
    """For a program that shows no more than that it is there."""
    seen.moved = seen.moved if is_frozen(pids) else seen.looked
    return seen.fault(QUIET_SECONDS)


def judge_health(version: Version, pids: set[int], seen: Seen) -> str | None:
    """For a program that must go on passing its probe."""
    if not is_frozen(pids) and not lack_of(version.unit, version.port, version.health):
        seen.moved = seen.looked
    return seen.fault(BUSY_SECONDS)


def read_seen(unit: str) -> Seen:
    return read_note(Seen, WATCH_NOTES / f"{unit}.json")


def processes_of(version: Version) -> set[int]:
    return processes_in(f"/({re.escape(version.unit)}|{re.escape(version.cgroup or version.unit)})")


def cpu_seconds(pids: set[int]) -> float:
    ticks = sum(int(count) for pid in pids for count in process_stat(pid)[_CPU_TICKS])
    return ticks / os.sysconf("SC_CLK_TCK")


def is_frozen(pids: set[int]) -> bool:
    """Whether a signal has stopped one of them."""
    return any(process_stat(pid)[_STATE:][:1] == ["T"] for pid in pids)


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
    fields["MESSAGE"] = f"sparkform: the watch ends {unit}: {fault}"
    entry = "".join(f"{name}={value}\n" for name, value in fields.items())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal, suppress(OSError):
        journal.sendto(entry.encode(), "/run/systemd/journal/socket")
    run("systemctl", "kill", "--signal=SIGKILL", unit, check=False)
    run("systemctl", "thaw", unit, check=False)
