"""Who makes room for a job, and who may return while another still runs."""

import pytest

from sparkform.resources.units.host import loans
from sparkform.resources.units.host.loans import Loan, fitting_beside, lent
from sparkform.resources.workloads.jobs.host.room import choose
from support.facts import version

KINDS = {
    "s": {},
    "r": {"alias": "shared"},
    "d": {"is_on_demand": True},
    "a": {"takes_requests": False},
    "g": {"group": ["a", "b"]},
    "e": {"is_essential": True},
}


def units(text):
    """`s60` is a service that claims 60. The others: replica, on demand, app, group, essential."""
    return [version(name, claim=int(name[1:]), port=0, **KINDS[name[0]]) for name in text.split()]


def loan(claim, job="train", **displaced):
    return Loan(job, f"{job}.service", f"{job}.slice", claim, 100, displaced)


def names(versions):
    return " ".join(one.service for one in versions)


@pytest.mark.parametrize(
    ("claim", "running", "asleep", "available", "stopping", "kept_asleep"),
    [
        (40, "s60", "", 100, "", ""),
        (41, "s60", "", 100, "s60", ""),
        (40, "s31 r30 d29", "", 100, "r30", ""),
        (39, "s31 r30 d29", "", 100, "d29", ""),
        (70, "s31 r30 d29", "", 100, "d29 s31", ""),
        (30, "a50 s30", "", 100, "s30", ""),
        (70, "a50 s30", "", 100, "a50", ""),
        (90, "s60 d5 a4", "", 100, "s60", ""),
        (50, "s20 s40 s30", "", 100, "s40", ""),
        # A stranger holds what the budget promises, and only a load is lost by a stop.
        (30, "s20 d10", "", 25, "d10", ""),
        (60, "s10 d20", "d30 d31", 100, "", "d31"),
    ],
)
def test_who_stops(claim, running, asleep, available, stopping, kept_asleep):
    on_demand = [one for one in units(f"{running} {asleep}") if one.is_on_demand]
    room = choose(loan(claim), units(running), [], on_demand, ["shared"], available)
    assert (names(room.stopping), names(room.kept_asleep), room.refusal) == (
        stopping,
        kept_asleep,
        "",
    )


@pytest.mark.parametrize(
    ("running", "jobs", "cure"),
    [
        ("e50 s10", [], "for e50; lower its `memory`"),
        ("g50", [], "`sparkform pause g50 --for TIME`"),
        ("s10", [loan(50, "first").holder], "wait for the job first"),
    ],
)
def test_who_never_stops(running, jobs, cure):
    room = choose(loan(51), units(running), jobs, [], [], 100)
    assert cure in room.refusal and not room.stopping


def test_enough_is_kept_for_the_jobs_and_for_those_that_return():
    assert [lent([loan(40, chat=size)]) for size in (30, 60)] == [40, 60]
    assert lent([loan(40, chat=60), loan(50, "other", coder=30)]) == 90


def test_one_that_does_not_fit_beside_another_job_is_left_to_that_one(monkeypatch):
    monkeypatch.setattr(loans, "holding_room", lambda: units("s10"))
    other = loan(50)
    assert names(fitting_beside([other], units("d5 d20 s30 s60"))) == "s30 d5"
    assert other.displaced == {"s60": 60, "d20": 0}


def test_an_app_takes_with_it_those_that_start_after_it():
    db, wiki, other = units("a60 a10 a5")
    wiki.after = [db.unit]
    assert names(choose(loan(50), [db, wiki, other], [], [], [], 100).stopping) == "a10 a60"
