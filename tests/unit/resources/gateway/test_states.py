from dataclasses import replace

import pytest

from sparkform.resources.gateway.host import haproxy, router
from sparkform.resources.units.host.starts import Start
from sparkform.resources.units.records import Record
from support.facts import running, version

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


@pytest.mark.parametrize(("drained_by", "is_answering"), [(0, True), (1, False)])
def test_a_unit_that_stops_while_systemd_is_asked_gets_no_request(
    monkeypatch, drained_by, is_answering
):
    start = Start("1", stage="ready", drained_by=drained_by)

    def slow_states(unit):
        start.drained_by = 0
        return {unit: running(BOOT).state(unit)}

    monkeypatch.setattr(haproxy, "servers", dict)
    monkeypatch.setattr(router, "read_records", lambda: {BOOT.unit: KEPT})
    monkeypatch.setattr(router, "read_start", lambda unit: replace(start))
    monkeypatch.setattr(router, "process_states", slow_states)
    assert (router.states() == {"chat": "answering"}) == is_answering
