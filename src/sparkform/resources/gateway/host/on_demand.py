"""Load and unload on-demand units. What is loaded never claims more than the host has."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from fcntl import LOCK_SH
from itertools import takewhile

from sparkform.agent.memory_usage import held_back, meminfo
from sparkform.agent.system import Failure, if_free, run, shared
from sparkform.agent.systemd import is_up, process_states, shows_up
from sparkform.resources.gateway.host import counts, process
from sparkform.resources.gateway.host.router import by_last_use, usage_of, wait_for_queue
from sparkform.resources.gateway.records import stored_routing
from sparkform.resources.units.host import lifecycle, memory, recovery, reservations, traffic
from sparkform.resources.units.host.failed_loads import FailedLoads, failed_loads, note_failed_load
from sparkform.resources.units.host.loading import measuring
from sparkform.resources.units.host.loans import current_pauses, lent, read_loans
from sparkform.resources.units.host.reservations import Reserved, units_of
from sparkform.resources.units.host.room import must_stop
from sparkform.resources.units.records import Version, latest_versions, read_records

# The watch does not wait for a client of the engine's own port, which the gateway cannot count.
_IDLE_DRAIN_SECONDS = 2
# By unit, those that wait for room, in the order in which they were asked for.
_waiting: dict[str, Version] = {}


class _CalledOff(Exception):
    """Nobody wants the memory any more, so whatever holds it goes on serving."""


@contextmanager
def awake(
    find: Callable[[], Version | None], is_wanted: Callable[[], bool] = lambda: True
) -> Iterator[None]:
    """Load the version that `find` gives once there is room, and keep it for the block."""
    if asked := find():
        _waiting[asked.unit] = asked
    with ExitStack() as kept:
        try:
            while not _try_to_load(find, is_wanted, kept):
                time.sleep(0.2)
        except _CalledOff:
            kept.close()
            traffic.admit()
        finally:
            if asked:
                _waiting.pop(asked.unit, None)
        yield


def keep_up() -> None:
    """The watch's work for the gateway."""
    if routing := stored_routing():
        traffic.admit()
        unload_idle()
        process.follow()
        # Before the journal drops those lines.
        counts.brought_up_to_date(routing)


def unload_idle() -> None:
    for version in filter(_is_idle, _loaded()):
        with suppress(_CalledOff):
            _unload_if_idle(version)
        traffic.admit()


def _unload_if_idle(version: Version) -> None:
    with if_free(recovery.LOCK, LOCK_SH) as is_free, ExitStack() as held:
        with reservations.choosing() as others:
            is_free &= others is not None and version.unit not in units_of(others.values())
            if not is_free or measuring() or version not in _loaded() or not _is_idle(version):
                return
            _reserve(version, [version], held)
        deadline = time.monotonic() + _IDLE_DRAIN_SECONDS
        reason = f"it has had no request for {version.idle_seconds} s"
        _unload(version, reason, lambda: time.monotonic() < deadline)


def _try_to_load(
    find: Callable[[], Version | None], is_wanted: Callable[[], bool], kept: ExitStack
) -> bool:
    """False if it must wait for a switch or another load. `kept` gets what it has reserved."""
    recovery.undo_broken_switch()
    with ExitStack() as held:
        held.enter_context(shared(recovery.LOCK))
        with reservations.choosing() as others:
            if not (is_wanted() and (version := find())) or traffic.is_fit(version.unit):
                return True
            if others is None or version.unit in units_of(others.values()):
                return False
            failed = failed_loads(version)
            if (rest := failed.rests_until - time.monotonic()) > 0:
                raise Failure(f"the model failed to load, and is not tried again for {rest:.0f} s")
            if (going := _in_the_way(version, others)) is None and not others:
                jobs = "".join(f"the job {loan.job} and " for loan in read_loans())
                raise Failure(f"the model does not fit beside {jobs}those that start at boot")
            ahead = takewhile(lambda one: one.unit != version.unit, list(_waiting.values()))
            if going is None or any(_may_go_first(one, others) for one in ahead):
                return False
            _reserve(version, going, held)
            _waiting.pop(version.unit, None)
        kept.enter_context(held.pop_all())
    for other in going:
        wait_for_queue(other, is_wanted)
        _unload(other, f"{version.service} needs its memory", is_wanted)
    _load(version, failed)
    return True


def _may_go_first(version: Version, others: Mapping[str, Reserved]) -> bool:
    is_free = version.unit not in units_of(others.values())
    return is_free and _in_the_way(version, others) is not None


def _in_the_way(version: Version, others: Mapping[str, Reserved]) -> list[Version] | None:
    if not (routing := stored_routing()):
        raise Failure("the gateway's record is lost; `sparkform apply` writes it again")
    if lifecycle.is_running(version):
        return []
    # Those that start at boot keep their room even while they are down.
    pauses, taken = current_pauses(), units_of(others.values())
    records = (record for unit, record in read_records().items() if unit not in taken)
    kept = (r.latest for r in records if r.latest and not (r.parked or r.latest.is_on_demand))
    standing = [one for one in kept if not one.is_paused(pauses) or is_up(one.unit)]
    standing += [reserved.as_holder(name) for name, reserved in others.items()]
    loaded = {one.unit: one for one in _loaded() if one.unit not in taken}
    holding = [*standing, *loaded.values()]
    capacity = routing.capacity - held_back(meminfo()) - lent(read_loans())
    going = must_stop(version, holding, by_last_use(loaded.values()), capacity, memory.available())
    return None if going is None else [loaded[unit] for unit in going]


def _reserve(version: Version, going: list[Version], held: ExitStack) -> None:
    claim = max(version.claim, sum(one.claim for one in going))
    reserved = Reserved({version.unit, *(one.unit for one in going)}, claim)
    held.enter_context(reservations.reservation(version.unit)).hold(reserved)


def _load(version: Version, failed: FailedLoads) -> None:
    if not lifecycle.is_running(version):
        lifecycle.stop(version.unit)
    print(f"sparkform: loading {version.service} for a request", flush=True)
    try:
        lifecycle.start(version, lambda doing: None)
    except Failure:
        lifecycle.stop(version.unit)
        _forget_failure(version)
        note_failed_load(version, failed)
        raise Failure("the model failed to load; `sparkform status` says why") from None


def _loaded() -> list[Version]:
    kept = {one.unit: one for one in latest_versions(read_records()) if one.is_on_demand}
    return [kept[unit] for unit, state in process_states(*kept).items() if shows_up(state)]


def _is_idle(version: Version) -> bool:
    usage = usage_of([version])[version.unit]
    return 0 < version.idle_seconds < time.monotonic() - usage.last and not usage.is_busy


def _unload(version: Version, reason: str, is_wanted: Callable[[], bool]) -> None:
    def go_on(doing: str) -> None:
        if not is_wanted():
            raise _CalledOff

    traffic.stop(version.unit, version, go_on)
    _forget_failure(version)
    if is_up(version.unit):
        raise Failure(f"{version.service} could not be unloaded")
    # At this level it is kept in the watch's journal too.
    print(f"<5>sparkform: unloading {version.service}: {reason}", flush=True)


def _forget_failure(version: Version) -> None:
    run("systemctl", "reset-failed", version.unit, check=False)
