import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkform.resources.units.host.eviction import fit_together, must_stop
from sparkform.resources.units.records import Version


def version(unit, claim, port):
    return Version(unit, "", unit, claim, port, unit)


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
        must_stop([incoming], [version("a", 40, 1), version("b", 50, 2)], expendable, 100)
        == stopped
    )


VERSIONS = st.builds(version, st.sampled_from("abcde"), st.integers(0, 70), st.integers(1, 5))


@given(
    VERSIONS,
    st.lists(VERSIONS, unique_by=lambda v: v.unit),
    st.lists(st.sampled_from("abcde"), unique=True),
)
def test_old_and_new_never_exceed_the_budget(incoming, running, expendable):
    stopped = must_stop([incoming], running, expendable, 100)
    gone = {incoming.unit, *(expendable if stopped is None else stopped)}
    assert fit_together([incoming, *(v for v in running if v.unit not in gone)], 100) == (
        stopped is not None
    )
    assert set(stopped or ()) <= set(expendable)
