"""How soon a unit that keeps failing is tried again."""

import pytest

from sparkform.resources.units.host.starts import Start, following


def rests(stages, has_answered=True, by_hand=()):
    """Give the rest before each start, after one that got as far as each stage."""
    earlier, found = Start("0", "r"), []
    for number, stage in enumerate(stages, 1):
        earlier.stage, restarts = stage, 0 if number in by_hand else earlier.restarts + 1
        now = earlier.rests_until
        earlier = following(earlier, Start(str(number), "r", restarts=restarts), has_answered, now)
        found.append(max(earlier.rests_until - now, 0))
    return found


@pytest.mark.parametrize(
    ("stages", "options", "expected"),
    [
        (["ready"] * 9, {}, [0] * 9),
        (["loading"] * 9, {}, [0, 0, 0, 0, 60, 240, 960, 3600, 3600]),
        (["loading"] * 3, {"has_answered": False}, [60, 240, 960]),
        (["loading"] * 5 + ["ready", "loading"], {}, [0, 0, 0, 0, 60, 0, 0]),
        (["loading"] * 7, {"by_hand": [6]}, [0, 0, 0, 0, 60, 0, 960]),
        (["port", "files", "memory"] * 3, {"has_answered": False}, [0] * 9),
    ],
    ids=["crashes", "no answer", "never an answer", "an answer", "by hand", "no load"],
)
def test_only_loads_that_give_no_answer_lengthen_the_rest(stages, options, expected):
    assert rests(stages, **options) == expected


def test_another_version_starts_with_a_clean_count():
    failing = Start("1", "old", stage="loading", failed_loads=9)
    assert following(failing, fresh := Start("2", "new", restarts=1), False, 0) == fresh
