"""Which starts wait for each other, and when memory may be freed.

An engine that takes a share measures the whole host's free memory while it loads. It fails if any
is freed meanwhile, and is charged for what another takes. So nothing starts or stops beside it.
"""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sparkform.agent.paths import RUNTIME, STARTS, TRIAL_UNITS
from sparkform.agent.system import Failure, shared
from sparkform.agent.systemd import STARTING, UnitState, process_states
from sparkform.resources.units.host.starts import Start, read_start
from sparkform.resources.units.records import Record, read_records

# The rank of an engine that measures starts with the first, and that of any other program than an
# engine with the second.
MEASURES, NO_ENGINE = "0-", "3-"
# A stop shares this lock, and an engine that is about to measure must have it alone.
FREEING = RUNTIME / "freeing.lock"


class Starter(NamedTuple):
    rank: str
    is_on_demand: bool = False
    is_on_trial: bool = False

    def waits_for(self, other: "Starter") -> bool:
        """Of another that is loading, or that is ahead of it. A boot loads one engine at a time."""
        if other.rank.startswith(NO_ENGINE):
            return False
        if self.rank.startswith(MEASURES) or other.rank.startswith(MEASURES):
            return True
        return not (self.is_on_demand or other.is_on_demand or other.is_on_trial)


def is_turn_of(unit: str, rank: str, claim: int) -> bool:
    """A turn ends when its unit leaves `activating`, however it does, so none is ever returned."""
    records = read_records()

    def starter(name: str, start: Start) -> Starter:
        record = records.get(name, Record())
        version = record.version_with(start.revision) or record.latest
        known = version.rank if version else start.rank or rank
        return Starter(known, bool(version and version.is_on_demand), (TRIAL_UNITS / name).exists())

    own = starter(unit, read_start(unit))._replace(rank=rank)
    for name, state in process_states(*{*records, *_noted()} - {unit}).items():
        other = starter(name, start := read_start(name))
        stage = start.stage if start.invocation == state["InvocationID"] else "turn"
        if _is_loading(start, state):
            # What it has yet to take still shows as available.
            competes = start.leaves < claim and not other.rank.startswith(NO_ENGINE)
            if competes or own.waits_for(other):
                return False
        queued = state["ActiveState"] == "inactive" and state.get("Job")
        # The GPU comes up for all at once, so waiting for it keeps a unit's place.
        is_waiting = (state["SubState"] in STARTING or queued) and stage in ("turn", "gpu")
        if is_waiting and other.rank < rank and own.waits_for(other):
            return False
    return True


def measuring() -> list[str]:
    """Give the units whose engines may be measuring now."""
    # Whatever fails here must not keep a rollback from stopping anything.
    with suppress(Failure, OSError):
        starts = {u: s for u in _noted() if (s := read_start(u)).rank.startswith(MEASURES)}
        units = (unit for unit, start in starts.items() if start.stage == "loading")
        return [u for u, state in process_states(*units).items() if _is_loading(starts[u], state)]
    return []


@contextmanager
def freeing(progress: Callable[[str], None], going: Collection[str] = ()) -> Iterator[None]:
    """Wait until no engine measures but those that are `going`, and let none begin in the block."""
    while True:
        with shared(FREEING):
            if not (engines := [unit for unit in measuring() if unit not in going]):
                yield
                return
        progress(f"waiting for {engines[0]} to load, since it measures the free memory")
        time.sleep(0.25)


def _noted() -> list[str]:
    return [path.stem for path in STARTS.glob("*.json")]


def _is_loading(start: Start, state: UnitState) -> bool:
    # A rank's unit is active all the while that it waits for its head, and loads later.
    is_alive = state["SubState"] in (*STARTING, "running")
    return is_alive and (start.invocation, start.stage) == (state["InvocationID"], "loading")
