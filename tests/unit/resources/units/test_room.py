import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkform.resources.units.host.room import must_stop
from sparkform.resources.units.records import Version


def version(unit, claim, port, **fields):
    return Version(unit, "", unit, claim, port, unit, **fields)


@pytest.mark.parametrize(
    ("incoming", "expendable", "stopped"),
    [
        (version("a", 50, 1), ["b"], []),
        (version("a", 60, 1), ["b"], ["b"]),
        (version("c", 0, 2), ["a", "b"], ["b"]),
        (version("c", 100, 3), ["b", "a"], ["b", "a"]),
        (version("a", 60, 1), [], None),
        (version("c", 0, 1), ["b"], None),
    ],
)
def test_only_what_is_in_the_way_is_stopped(incoming, expendable, stopped):
    assert (
        must_stop(incoming, [version("a", 40, 1), version("b", 50, 2)], expendable, 100) == stopped
    )


VERSIONS = st.builds(version, st.sampled_from("abcde"), st.integers(0, 70), st.integers(1, 5))


@given(
    VERSIONS,
    st.lists(VERSIONS, unique_by=lambda v: v.unit),
    st.lists(st.sampled_from("abcde"), unique=True),
)
def test_old_and_new_never_exceed_the_budget(incoming, running, expendable):
    stopped = must_stop(incoming, running, expendable, 100)
    gone = {incoming.unit, *(expendable if stopped is None else stopped)}
    staying = [one for one in running if one.unit not in gone]
    has_memory = incoming.claim + sum(one.claim for one in staying) <= 100
    has_port = all(one.port != incoming.port for one in staying)
    assert (has_memory and has_port) == (stopped is not None)
    assert set(stopped or ()) <= set(expendable)


@pytest.mark.parametrize(
    ("claim", "allowances", "capacity", "available", "going"),
    [
        (30, (0, 0), 100, 99, ""),
        (30, (0, 0), 99, 99, "a"),
        (60, (0, 0), 70, 99, "ab"),
        (61, (0, 0), 70, 99, None),
        (30, (0, 0), 100, 5, "a"),
        (30, (20, 0), 100, 99, "a"),
        (30, (0, 40), 100, 99, "ab"),
        (30, (99, 0), 100, 0, "ab"),
    ],
)
def test_only_units_on_demand_stop_for_an_allowance_or_a_stranger(
    claim, allowances, capacity, available, going
):
    incoming = version("c", claim, 3, allowance=allowances[0])
    holding = [version(name, 30, 0, is_on_demand=True) for name in "ab"]
    holding.append(version("z", 10, 9, allowance=allowances[1]))
    expendable = "ab" if going is None else "abz"
    found = must_stop(incoming, holding, expendable, capacity, available)
    assert (found if found is None else "".join(found)) == going
