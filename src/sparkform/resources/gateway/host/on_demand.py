"""Load and unload on-demand units. What is loaded never claims more than the host has."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sparkform.agent.memory_usage import held_back, meminfo
from sparkform.agent.protocol import attempt
from sparkform.agent.records import host_record
from sparkform.agent.system import Failure, exclusively, if_free, run
from sparkform.agent.systemd import is_up, process_states, shows_up
from sparkform.resources.gateway.host import process
from sparkform.resources.gateway.host.router import by_last_use, usage_of
from sparkform.resources.gateway.records import stored_routing
from sparkform.resources.units.host import lifecycle, memory, recovery, traffic
from sparkform.resources.units.host.failed_loads import failed_loads, note_failed_load
from sparkform.resources.units.host.room import must_stop
from sparkform.resources.units.records import Version, latest_versions, read_records


@contextmanager
def awake(find: Callable[[], Version | None]) -> Iterator[None]:
    """Load the version that `find` gives once no switch is under way, and keep it for the block."""
    with exclusively(recovery.LOCK):
        if recovery.UNFINISHED.exists():
            attempt(recovery.recover)
        if (version := find()) and not traffic.is_fit(version.unit):
            _load(version)
        yield


def keep_up() -> None:
    """The watch's work for the gateway."""
    if stored_routing():
        traffic.admit()
        unload_idle()
        process.follow()


def unload_idle() -> None:
    idle = [version for version in _loaded() if _is_idle(version)]
    with if_free(recovery.LOCK) as is_free:
        for version in idle if is_free else ():
            if version in _loaded() and _is_idle(version):
                _unload(version, f"it has had no request for {version.idle_seconds} s")


def _load(version: Version) -> None:
    failed = failed_loads(version)
    if (rest := failed.rests_until - time.monotonic()) > 0:
        raise Failure(f"the model failed to load, and is not tried again for {rest:.0f} s")
    if not lifecycle.is_running(version):
        lifecycle.stop(version.unit)
        _make_room(version)
    print(f"sparkform: loading {version.service} for a request", flush=True)
    try:
        lifecycle.start(version, lambda doing: None)
    except Failure:
        _stop(version)
        note_failed_load(version, failed)
        raise Failure("the model failed to load; `sparkform status` says why") from None


def _make_room(version: Version) -> None:
    if not (routing := stored_routing()):
        raise Failure("the gateway's record is lost; `sparkform apply` writes it again")
    # Those that start at boot keep their room even while they are down.
    pauses, records = host_record().pauses, read_records().values()
    kept = (r.latest for r in records if r.latest and not (r.parked or r.latest.is_on_demand))
    standing = [one for one in kept if not one.is_paused(pauses) or is_up(one.unit)]
    loaded = {one.unit: one for one in _loaded()}
    holding, capacity = [*standing, *loaded.values()], routing.capacity - held_back(meminfo())
    going = must_stop(version, holding, by_last_use(loaded.values()), capacity, memory.available())
    if going is None:
        raise Failure("the model does not fit beside those that start at boot")
    for unit in going:
        _unload(loaded[unit], f"{version.service} needs its memory")


def _loaded() -> list[Version]:
    kept = {one.unit: one for one in latest_versions(read_records()) if one.is_on_demand}
    return [kept[unit] for unit, state in process_states(*kept).items() if shows_up(state)]


def _is_idle(version: Version) -> bool:
    usage = usage_of([version])[version.unit]
    return 0 < version.idle_seconds < time.monotonic() - usage.last and not usage.is_busy


def _unload(version: Version, reason: str) -> None:
    # At this level it is kept in the watch's journal too.
    print(f"<5>sparkform: unloading {version.service}: {reason}", flush=True)
    with traffic.drained([version], lambda doing: None):
        _stop(version)
    if is_up(version.unit):
        raise Failure(f"{version.service} could not be unloaded")


def _stop(version: Version) -> None:
    lifecycle.stop(version.unit)
    run("systemctl", "reset-failed", version.unit, check=False)
