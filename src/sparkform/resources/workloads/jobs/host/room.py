"""Choose who makes room for a job."""

from collections.abc import Collection, Sequence

from sparkform.agent.protocol import Data, Query
from sparkform.agent.system import format_size
from sparkform.resources.units.host import memory
from sparkform.resources.units.host.loans import Loan, current_pauses, holding_room, read_loans
from sparkform.resources.units.host.room import must_stop
from sparkform.resources.units.records import Version, kept_versions, read_records


class Room(Data):
    # The units that stop; and those on demand that are asleep, and could not load beside the job.
    stopping: list[Version]
    kept_asleep: list[Version]
    # Set, with nothing else, if the job does not fit.
    refusal: str = ""


class FindRoom(Query[Room]):
    loan: Loan
    # The aliases that another host serves too.
    replicated: list[str]

    def run(self) -> Room:
        pauses, kept = current_pauses(), kept_versions(read_records())
        on_demand = [one for one in kept if one.is_on_demand and not one.is_paused(pauses)]
        others = [loan.holder for loan in read_loans()]
        return choose(
            self.loan, holding_room(), others, on_demand, self.replicated, memory.available()
        )


def choose(
    loan: Loan,
    units: Sequence[Version],
    jobs: Sequence[Version],
    on_demand: Sequence[Version],
    replicated: Collection[str],
    available: int,
) -> Room:
    """`units` and `jobs` hold memory now. Pure."""

    def cost(one: Version) -> tuple[object, ...]:
        return (
            not one.is_on_demand,
            not one.takes_requests,
            one.called not in replicated,
            -one.claim,
        )

    job, holding, capacity = loan.holder, [*units, *jobs], loan.capacity
    # No host can drain the rest of a group, or tell it when to return.
    movable = [one for one in units if not (one.is_essential or one.group)]
    order = [one.unit for one in sorted(movable, key=cost)]
    if (needed := must_stop(job, holding, order, capacity)) is None:
        return Room([], [], _refusal(loan, [one for one in units if one not in movable], jobs))
    # One that came early need not stop if a later one frees enough by itself.
    for unit in reversed(needed[:]):
        if must_stop(job, holding, rest := [u for u in needed if u != unit], capacity) is not None:
            needed = rest
    loaded = [one.unit for one in movable if one.is_on_demand]
    going = must_stop(job, holding, [*needed, *loaded], capacity, available) or []
    # An app that starts after another is of no use without it, and stops first.
    while users := [u.unit for u in movable if u.unit not in going and set(u.after) & set(going)]:
        going = users + going
    staying = [job, *(one for one in holding if one.unit not in going)]
    asleep = (one for one in on_demand if one not in units)
    return Room(
        [one for unit in going for one in units if one.unit == unit],
        [one for one in asleep if must_stop(one, staying, loaded, capacity) is None],
    )


def _refusal(loan: Loan, fixed: Sequence[Version], jobs: Sequence[Version]) -> str:
    held = [f"{format_size(one.claim)} for {one.service}" for one in (*jobs, *fixed)]
    left = loan.capacity - sum(one.claim for one in (*jobs, *fixed))
    cures = [f"wait for the job {one.service} to end" for one in jobs]
    cures += [
        f"run `sparkform pause {name} --for TIME`, since it spans several hosts"
        for name in dict.fromkeys(one.service for one in fixed if one.group)
    ]
    beside = f" beside {' and '.join(held)}" if held else ""
    return (
        f"{loan.job} needs {format_size(loan.claim)}, and at most {format_size(max(left, 0))} can "
        f"be freed{beside}; {', or '.join([*cures, 'lower its `memory`'])}"
    )
