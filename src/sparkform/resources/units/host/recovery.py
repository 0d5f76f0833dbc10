"""Keep the way back open during a switch, and finish it for a switch that could not."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import field
from functools import partial

from sparkform.agent.paths import RUNTIME
from sparkform.agent.protocol import Data, attempt, encode
from sparkform.agent.records import read_note
from sparkform.agent.system import Failure, format_size, shared, write_json
from sparkform.agent.systemd import is_up
from sparkform.resources.units.host import data, lifecycle, reservations
from sparkform.resources.units.host.loans import current_pauses
from sparkform.resources.units.host.room import must_stop
from sparkform.resources.units.records import latest_versions, read_records

JOB = "switch"
# A switch and each load on demand share this lock. Whoever needs the host still has it alone.
LOCK, UNFINISHED, BALLAST = (RUNTIME / f"switch.{kind}" for kind in ("lock", "json", "ballast"))
# systemd reloads only while 16 MiB of /run are free.
_RELOAD_BYTES = 17 * 2**20


class Unfinished(Data):
    """The units that a switch has stopped or started, while it may yet have to go back."""

    units: set[str] = field(default_factory=set)
    capacity: int = 0


@contextmanager
def switching() -> Iterator[reservations.Reservation]:
    with shared(LOCK), reservations.reservation(reservations.SWITCH) as own:
        yield own


def undo_broken_switch() -> str | None:
    """Say why that failed, if it did."""
    if not UNFINISHED.exists() or reservations.is_held(reservations.SWITCH):
        return None
    with switching():
        return attempt(recover).error if UNFINISHED.exists() else None


def secure_way_back(units: Iterable[str], capacity: int) -> None:
    """Set aside the room that a rollback needs, or raise while nothing has stopped."""
    try:
        with BALLAST.open("ab") as ballast:
            os.posix_fallocate(ballast.fileno(), 0, _RELOAD_BYTES)
        is_roomy = (space := os.statvfs(RUNTIME)).f_bavail * space.f_frsize >= _RELOAD_BYTES
    except OSError:
        is_roomy = False
    if not is_roomy:
        free_ballast()
        needed = format_size(2 * _RELOAD_BYTES)
        raise Failure(f"it was not changed, since that takes {needed} of free space in /run")
    earlier = read_note(Unfinished, UNFINISHED).units
    write_json(UNFINISHED, encode(Unfinished(earlier.union(units), capacity)))


def free_ballast() -> None:
    with suppress(OSError):
        BALLAST.unlink(missing_ok=True)


def recover() -> None:
    """Put back the last healthy version of each unit that a broken switch touched."""
    free_ballast()
    unfinished, records = read_note(Unfinished, UNFINISHED), read_records()
    down = {
        unit: record.kept
        for unit, record in records.items()
        if unit in unfinished.units
        and not (record.current and lifecycle.is_running(record.current))
    }
    for unit, healthy in down.items():
        lifecycle.stop(unit)
        lifecycle.withdraw_trial(unit, healthy)
        if (trial := records[unit].trial) and not is_up(unit):
            attempt(partial(data.put_back, trial, records[unit].current))
        attempt(partial(lifecycle.forget_trial, unit))
    running = [one for one in latest_versions(records) if is_up(one.unit)]
    for healthy in filter(None, down.values()):
        if healthy.is_on_demand or healthy.is_paused(current_pauses()):
            continue
        # One whose data has passed to another must not keep that one from its port.
        if data.lack_of_data(healthy) and any(
            other is not healthy and other and other.port == healthy.port for other in down.values()
        ):
            continue
        if must_stop(healthy, running, [], unfinished.capacity) is not None:
            running.append(healthy)
            lifecycle.resume(healthy.unit)
    UNFINISHED.unlink(missing_ok=True)
