from dataclasses import replace

import pytest

from sparkform.resources.gateway.host import haproxy, router
from sparkform.resources.units.host.starts import Start
from sparkform.resources.units.records import Record
from support.facts import version

BOOT = version("chat")
KEPT, ON_DEMAND = Record(BOOT), Record(replace(BOOT, is_on_demand=True))
DOWN, STARTING = ("inactive", "dead"), ("activating", "start-post")


@pytest.mark.parametrize(
    ("record", "state", "start", "failed_wakes", "is_changing", "expected"),
    [
        (KEPT, STARTING, Start(), 0, False, "loading"),
        (KEPT, DOWN, Start(), 0, True, "loading"),
        (Record(BOOT, trial=BOOT), DOWN, Start(), 0, True, "loading"),
        (KEPT, DOWN, Start(), 0, False, "failed"),
        (KEPT, ("activating", "auto-restart"), Start(), 0, False, "failed"),
        (KEPT, STARTING, Start(failed_loads=1), 0, False, "failed"),
        (
            KEPT,
            ("activating", "start-pre"),
            Start(failed_loads=5),
            0,
            True,
            "failed",
        ),
        (Record(BOOT, doubt="it babbles"), ("active", "running"), Start(), 0, False, "failed"),
        (ON_DEMAND, DOWN, Start(), 0, False, "asleep"),
        (ON_DEMAND, STARTING, Start(), 0, False, "loading"),
        (ON_DEMAND, DOWN, Start(), 1, False, "failed"),
    ],
)
def test_why_a_model_takes_no_request(record, state, start, failed_wakes, is_changing, expected):
    shown = dict(zip(("ActiveState", "SubState"), state, strict=True))
    assert router.unfit_state(record, shown, start, failed_wakes, is_changing) == expected


def test_a_swap_waits_for_those_in_the_queue_and_for_none_that_come_later(monkeypatch):
    loads = (haproxy.Load(in_hand=2, waiting=5, passed=passed) for passed in range(10, 20))
    monkeypatch.setattr(haproxy, "load_of", lambda route, servers: next(loads))
    monkeypatch.setattr(haproxy, "servers", dict)
    monkeypatch.setattr(router, "is_fit", lambda unit: True)
    monkeypatch.setattr(router.time, "sleep", lambda seconds: None)
    router.wait_for_queue(BOOT, lambda: True)
    assert next(loads).passed == 16
