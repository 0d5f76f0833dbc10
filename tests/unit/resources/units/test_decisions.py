import pytest

from sparkform.resources.units.host.decisions import Orders, Pressure, Stage, SwitchState
from sparkform.resources.units.records import Record
from support.facts import version

OLD = {name: version(name, claim=25, port=0) for name in ("gone", "idle", "next", "stays")}
UNITS = {name: one.unit for name, one in OLD.items()}
PRESSURE = Pressure([UNITS["idle"]], 100)


def state_for(*start):
    records = {one.unit: Record(one) for one in OLD.values()}
    return SwitchState.of(Orders(100, list(start), remove=[UNITS["gone"]]), records, records, [])


def names(units):
    return units and [name for unit in units for name in UNITS if UNITS[name] == unit]


@pytest.mark.parametrize(
    ("claim", "stage", "stopping"),
    [
        (25, None, ["gone"]),
        (50, None, ["gone", "idle"]),
        (75, None, ["gone", "idle", "next"]),
        (75, Stage.PASSED, None),
        (76, None, None),
    ],
)
def test_what_costs_least_makes_room_first(claim, stage, stopping):
    state = state_for(new := version("new", claim=claim), version("next", "/new", 25, 0))
    state.stages[UNITS["next"]] = stage
    assert names(state.in_the_way(new, (), PRESSURE)) == stopping


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_new_version_gives_way_to_a_rollback_unless_users_have_written_to_it(is_committed):
    state = state_for(grown := version("next", "/new", 75, 0))
    state.running = {grown.unit: grown, UNITS["stays"]: OLD["stays"]}
    if is_committed:
        state.healthy[grown.unit], state.committed = grown, {grown.unit}
    assert names(state.in_the_way_back(OLD["gone"], Pressure([], 100))) == (
        None if is_committed else ["next"]
    )
