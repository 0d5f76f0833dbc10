"""No verb says what it did not see."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from sparkform.agent.records import Pause
from sparkform.cli import day_to_day, deploy
from sparkform.cli.tune import _without_a_pick
from sparkform.resources.gateway import operations as gateway
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.workloads.kind import WorkloadFacts
from sparkform.resources.workloads.managed.plan import OwnersUnits
from sparkform.resources.workloads.plan import endpoint_lines, plan, resting
from sparkform.runtime.report_format import HostReport, Report
from sparkform.verbs.pauses.plan import still_paused
from sparkform.verbs.tuning.desired import candidates_of, with_drafters
from sparkform.verbs.tuning.host.job import Timings
from sparkform.verbs.tuning.plan import findings_of
from support.facts import running
from support.fleets import GEMMA, TINY, stock_version


def test_a_paused_service_is_given_no_address(folder):
    node = folder.service().nodes()["a"]
    units = running(stock_version(node.members[0]), ActiveState="inactive")
    units = replace(units, pauses=[Pause(None, "chat")])
    found = WorkloadFacts(**vars(units), profile=STOCK_SPARK, builds={}, fingerprints={})
    off = resting(plan(node, found, OwnersUnits.of(found, {}, ()), read=None))
    lines = endpoint_lines(node, "a", [], False, resting={("a", n): off[n] for n in off})
    assert lines == ["chat is paused"]


@pytest.mark.parametrize(
    ("in_run", "failed", "off", "models"),
    [
        ("ab", "", {}, "chat, coder"),
        ("ab", "b", {}, "chat, coder (b failed)"),
        ("a", "", {}, "chat, coder (b was not in this run)"),
        ("ab", "", {("a", "chat"): "paused"}, "chat (paused), coder"),
    ],
)
def test_the_gateways_models_say_which_may_not_answer(
    folder, monkeypatch, in_run, failed, off, models
):
    hosts = (
        f"{h}: {{services: {{{s}: {{model: {TINY}}}}}}}" for h, s in (("a", "chat"), ("b", "coder"))
    )
    nodes = folder.write(f"hosts: {{{', '.join(hosts)}}}", all="gateway: {}").nodes()
    monkeypatch.setattr(gateway, "has_executed_all", lambda state: True)
    monkeypatch.setattr(gateway, "node_of", nodes.get)
    run = SimpleNamespace(
        state=SimpleNamespace(failed_hosts=list(failed)),
        serving=[nodes[name] for name in in_run],
        resting=off,
        gateway_addresses={},
        hostname=lambda node: node.name,
    )
    _, listed, example = gateway.one_url(run)
    assert listed == f"  models: {models}" and ('"coder"' in example) == bool(off)


@pytest.mark.parametrize(
    ("service", "staying", "lines"),
    [
        ("chat", [Pause("a", None)], ["chat stays paused until `sparkform resume a`"]),
        ("", [Pause(None, "chat")], ["chat stays paused until `sparkform resume chat`"]),
        ("chat", [Pause(None, "coder")], []),
    ],
)
def test_a_resume_names_what_stays_paused(service, staying, lines):
    assert still_paused(service, staying) == lines


def test_a_resume_whose_service_the_watch_started_is_no_run_without_changes(
    folder, sparkform, monkeypatch
):
    def reporting(**found):
        report = Report({"a": HostReport(**found)})
        return lambda *_, **options: (0, report)

    folder.service().pin()
    lifted = reporting(changes=["resume chat"], findings={"known": True})
    monkeypatch.setattr(day_to_day, "run_pyinfra", lifted)
    monkeypatch.setattr(deploy, "run_pyinfra", reporting())
    assert sparkform("resume", "chat")[:2] == (0, "a: the pause is lifted\na: converged\n")


@pytest.mark.parametrize(
    ("others", "rounds", "speed", "said"),
    [
        (0, 1, 10, "Nothing was compared with chat's settings. Run it again"),
        (1, 1, 10, "Of those that were tried, no gain"),
        (99, 1, 20, "The time was up before a gain could be told"),
        (99, 6, 10, "No gain stands out from the noise. Keep chat as it is."),
    ],
)
def test_tune_advises_no_change_only_after_comparing_all(folder, others, rounds, speed, said):
    head, offered = with_drafters(folder.service(model=f"{GEMMA}:Q4_0").nodes()["a"].members[0])
    candidates = candidates_of(head, offered, 100)
    labels = [one.label for one in candidates]
    contenders = [SimpleNamespace(base=labels.index(one.base)) for one in candidates]
    laps = [Timings(dict.fromkeys(range(rounds), 10))]
    laps += [
        Timings(dict.fromkeys(range(rounds * (n < others)), speed)) for n in range(len(labels) - 1)
    ]
    job = SimpleNamespace(contenders=contenders, is_full=False)
    found = findings_of(head.service, candidates, job, laps)
    assert not found["pick"] and _without_a_pick(found, "chat").startswith(said)
    assert bool(found["compared"]) == bool(others)
