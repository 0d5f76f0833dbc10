from dataclasses import replace

import pytest

from sparkform.agent.records import Pause
from sparkform.agent.unit_text import revision
from sparkform.fleet.prepare import nodes_of
from sparkform.lock.pins import Lock
from sparkform.resources.units.host.starts import Start
from sparkform.resources.units.host.traffic import fit_version
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import Record
from sparkform.resources.units.turns import most_turns, turns_of
from sparkform.verbs.pauses.desired import pauses_for
from sparkform.verbs.pauses.plan import plan_restart
from support.facts import running, version
from support.fleets import TINY

OLD, NEW = version(), version(program="/new")


def changing(*names, state="active", **fields):
    made = UnitPlan(running(*(version(name, **fields) for name in names), ActiveState=state), 100)
    for name in names:
        made.want(version(name, "/new", **fields), name)
    return made


@pytest.mark.parametrize(
    ("plans", "numbers"),
    [
        ([changing("x"), changing("x"), changing("x")], [0, 1, 2]),
        ([changing("x"), changing("y"), changing("x", "y")], [0, 0, 1]),
        ([changing("x"), changing("y", alias="x")], [0, 1]),
        ([changing("x"), changing("x", state="failed")], [1, 0]),
        ([changing("x", state="inactive"), changing("x", state="inactive")], [0, 0]),
        ([changing("x", group=list(pair)) for pair in ("ab", "ab", "cd", "cd")], [0, 0, 1, 1]),
    ],
)
def test_no_two_replicas_that_serve_change_together(plans, numbers):
    turns = turns_of(dict(zip("abcd", plans, strict=False)), most=4)
    assert [turns[host].number for host in sorted(turns)] == numbers


@pytest.mark.parametrize(
    ("plans", "covered"),
    [
        ([changing("x", takes_requests=True)] * 2, [{"x"}, {"x"}]),
        ([changing("x", takes_requests=True), changing("y", takes_requests=True)], [set(), set()]),
        ([changing("x", takes_requests=False)] * 2, [set(), set()]),
        ([changing("x", takes_requests=True, group=["a", "b"])] * 2, [set(), set()]),
    ],
)
def test_only_a_replica_that_serves_meanwhile_covers_a_restart(plans, covered):
    turns = turns_of(dict(zip("ab", plans, strict=True)), most=2)
    assert [turns[host].covered for host in "ab"] == covered


def serving(folder, links="", **hosts):
    entries = (f"{host}: {{services: {{{keys}}}}}" for host, keys in hosts.items())
    text = f"hosts: {{{', '.join(entries)}}}\n{links}".replace("M", f"model: {TINY}")
    return folder.write(text).load()


def test_only_replicas_add_turns(folder):
    assert most_turns(nodes_of(serving(folder, a="x: {M}", b="y: {M}"), Lock())) == 1
    assert (
        most_turns(
            nodes_of(serving(folder, a="x: {M}", b="x: {M}", c="y: {M}", d="y: {M}"), Lock())
        )
        == 2
    )
    assert (
        most_turns(
            nodes_of(serving(folder, a="x: {M}", b="x: {M}, y: {M}", c="z: {M, alias: y}"), Lock())
        )
        == 3
    )


@pytest.mark.parametrize(
    ("record", "state", "start", "fit"),
    [
        (Record(OLD), {}, {}, OLD),
        (
            Record(OLD),
            {"ActiveState": "activating", "SubState": "start-post"},
            {"stage": "loading"},
            None,
        ),
        (Record(OLD), {"ActiveState": "activating", "SubState": "start-post"}, {}, OLD),
        (Record(OLD), {}, {"drained_by": 1}, None),
        (Record(OLD), {}, {"drained_by": 2**30}, OLD),
        (Record(OLD), {}, {"invocation": ""}, OLD),
        (Record(OLD, trial=NEW), {}, {}, OLD),
        (Record(OLD, trial=NEW), {}, {"revision": revision(NEW.text)}, None),
        (Record(OLD, trial=NEW), {}, {"revision": revision(NEW.text), "has_passed": True}, NEW),
        (Record(trial=OLD), {}, {}, None),
    ],
)
def test_requests_go_only_to_a_version_that_has_passed(record, state, start, fit):
    noted = replace(Start("1", revision(OLD.text), stage="ready"), **start)
    assert fit_version(record, running(OLD, **state).state(OLD.unit), noted) == fit


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pair", {"a": [(None, "pair")], "b": [(None, "pair")], "c": [(None, "pair")]}),
        ("a/pair", {"a": [(None, "pair")], "b": [(None, "pair")], "c": []}),
        ("b/", {"a": [("b", "pair")], "b": [("b", None)], "c": []}),
        ("c/", {"a": [], "b": [], "c": [("c", None)]}),
    ],
)
def test_a_group_is_paused_on_all_of_its_hosts(folder, name, expected):
    link = "links: [{hosts: [a, b]}]"
    fleet = serving(folder, link, a="pair: {M, workers: b}, own: {M}", b="", c="pair: {M}")
    found = {host: pauses_for(name, fleet, host) for host in fleet.hosts}
    assert {host: [(p.host, p.service) for p in found[host]] for host in found} == expected


def test_what_is_paused_is_only_ever_stopped():
    pauses = [Pause("a", None)]
    off = running(OLD, ActiveState="inactive", UnitFileState="disabled")
    for found, lines in ((off, None), (running(OLD), ["stop chat: it is paused"])):
        (made := UnitPlan(replace(found, pauses=pauses), 100)).want(NEW, "chat")
        assert ((step := made.step("run")) and step.lines) == lines and made.deferred
    assert not plan_restart("chat", "a", replace(off, pauses=pauses), 100).start
    assert plan_restart("a/chat", "a", off, 100).start
    assert not plan_restart("b/chat", "a", off, 100).wanted
