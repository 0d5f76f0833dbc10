"""Apps start together, except where one names another or needs what it gives up."""

from types import SimpleNamespace

import pytest

from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.units.host import lifecycle, prestart
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.workloads.apps.desired import apps_of, version_of
from support.facts import GIB


@pytest.fixture
def apply(systemd, folder, monkeypatch):
    """Each start takes a few looks. Gives the outcomes, and which apps were starting together."""

    def spawn(argv, **options):
        def poll():
            if next(looks, None) is None and child.returncode is None:
                child.returncode = systemd.start(argv[-1])
            return child.returncode

        looks, child = iter("123"), SimpleNamespace(poll=poll, returncode=None)
        return child

    def run(**apps):
        entries = ", ".join(f"{name}: {{image: app, {keys}}}" for name, keys in apps.items())
        made, together = UnitPlan(systemd.facts(), 10 * GIB), {}
        for app in apps_of(folder.host(f"apps: {{{entries}}}").nodes()["a"]):
            made.want(version_of(app, STOCK_SPARK), app.name)
        outcomes = made.step("run").request.run(
            lambda doing: together.setdefault(" ".join(d.split(":")[0] for d in doing.split("; ")))
        )
        return outcomes, list(together)

    monkeypatch.setattr(lifecycle.subprocess, "Popen", spawn)
    monkeypatch.setattr(systemd, "launch", lambda unit, text: "BAD=1" not in text)
    return run


def app(keys="", memory=1):
    return f"memory: {memory} GiB, {keys}"


def test_those_that_depend_on_nothing_start_together(apply):
    stack = {"api": app("after: [db]"), "db": app(), "page": app(), "web": app("after: db")}
    assert apply(**stack) == ({}, ["db page", "api web"])


@pytest.mark.parametrize(
    ("a", "b", "together"),
    [
        (app("port: 1", 3), app("port: 2", 7), ["a b"]),
        (app("port: 1", 6), app("port: 2", 4), ["b", "a"]),
        (app("port: 2", 2), app("port: 1", 6), ["a", "b"]),
    ],
)
def test_one_that_needs_what_another_gives_up_goes_alone(systemd, apply, a, b, together):
    apply(a=app("port: 1", 2), b=app("port: 2", 6))
    assert apply(a=a, b=b) == ({}, together) and systemd.peak <= 10 * GIB


def test_a_failure_leaves_what_depends_on_it_as_it_is_and_stops_no_other(systemd, apply):
    apply(api=app("after: [db]"), db=app(), page=app())
    api = systemd.processes["sparkform-api.service"]
    outcomes, _ = apply(api=app("after: [db]", 2), db=app("env: {BAD: '1'}"), page=app("", 2))
    assert sorted(outcomes) == ["sparkform-api.service", "sparkform-db.service"]
    assert "db has failed" in outcomes["sparkform-api.service"].error
    assert systemd.processes["sparkform-api.service"] is api and len(systemd.answering()) == 3


def test_a_new_order_restarts_nothing_and_holds_at_the_next_start(systemd, apply, monkeypatch):
    def pause(unit, stage, seconds, cause=""):
        waits.append(cause)
        systemd.start("sparkform-db.service")

    apply(api=app(), db=app())
    assert apply(api=app("after: [db]"), db=app()) == ({}, [])
    waits, systemd.processes = [], {}
    monkeypatch.setattr(prestart, "pause", pause)
    systemd.start("sparkform-api.service")
    assert waits == ["db is not healthy"] and len(systemd.answering()) == 2
