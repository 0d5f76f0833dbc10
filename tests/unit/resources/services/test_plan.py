from dataclasses import replace

import pytest

from sparkform.resources.builds.desired import build_of
from sparkform.resources.builds.facts import InstalledBuild
from sparkform.resources.managed_units.plan import OwnersUnits
from sparkform.resources.platform.desired import STOCK_SPARK
from sparkform.resources.services.plan import ServiceFacts, plan, starts_in_step
from sparkform.resources.units.records import Record
from sparkform.spec import BadInput
from support.facts import running, version
from support.fleets import TINY, stock_version

CHAT = "sparkform-chat.service"
PAIR = f"hosts: {{b: , a: {{services: {{chat: {{model: {TINY}, workers: b}}}}}}}}"
PAIR += "\nlinks: [{hosts: [a, b]}]"


def plan_on(node, units):
    found = ServiceFacts(**vars(units), profile=STOCK_SPARK, builds={}, fingerprints={})
    return plan(node, found, OwnersUnits.of(found, {}, ()))


def converged(node, *others, **state):
    return running(*map(stock_version, node.members), *others, **state)


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ("", None),
        ("context: 1k", "start chat: its settings changed"),
        ("llama_cpp: {cmake: {A: 1}}", "start chat: its build changed"),
        (f"draft: {TINY}", "start chat: its files changed"),
        ("api_key: {env: KEY}", "start chat: a secret changed"),
        ("memory: 9 GB", f"repair {CHAT}, without a restart: its program sees none of the change"),
        ("enabled: false", f"park {CHAT}"),
    ],
)
def test_a_changed_key(folder, monkeypatch, keys, line):
    monkeypatch.setenv("KEY", "hunter2")
    before = converged(folder.service().nodes()["a"])
    step = plan_on(folder.service(keys).nodes()["a"], before).step("run")
    assert (step and step.lines) == (line and [line])


def test_only_its_own_units_are_removed(folder):
    found = running(version("gone"), version("exporter", declared_in="deploy.py"))
    found.records["sparkform-damaged.service"] = Record()
    made = plan_on(folder.host("").nodes()["a"], found)
    assert made.remove == ["sparkform-gone.service"]
    assert "sparkform-damaged.service is left as it is" in made.warnings[0]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("api_key: {env: UNSET}", "the host has no earlier value"),
        ("engine: vllm, image: local, memory: 0.4", "does not show this image"),
    ],
)
def test_a_service_that_the_host_cannot_run_is_refused_at_its_line(folder, keys, words):
    node = folder.service(keys, model="google/gemma-4-E4B-it" if "vllm" in keys else TINY).nodes()
    with pytest.raises(BadInput, match=rf"default\.yaml:2.*{words}"):
        plan_on(node["a"], running())


@pytest.mark.parametrize(
    ("down", "present", "reasons", "problem"),
    [
        ("", "ab", [], ""),
        ("a", "ab", ["it is failed"], ""),
        ("b", "ab", ["a worker restarts"], ""),
        ("", "a", [], ""),
        ("a", "a", [], "chat was left as it is: it changes together with b"),
    ],
)
def test_a_head_switches_only_with_its_workers(folder, down, present, reasons, problem):
    nodes, states = folder.write(PAIR).nodes(), {down: {"ActiveState": "failed"}}
    plans = {n: plan_on(nodes[n], converged(nodes[n], **states.get(n, {}))) for n in present}
    start, problems = starts_in_step(plans["a"], plans)
    assert list(start.values()) == reasons
    assert [text.partition(", which")[0] for text in problems] == ([problem] if problem else [])


def test_an_owners_unit_that_shrinks_may_be_stopped_to_make_room(folder):
    node, old = folder.service().nodes()["a"], version("exporter", declared_in="deploy.py")
    found = ServiceFacts(**vars(running(old)), profile=STOCK_SPARK, builds={}, fingerprints={})
    owners = OwnersUnits.of(found, {old.unit: replace(old, claim=1)}, ["deploy.py"])
    assert plan(node, found, owners).step("run").request.yielding == [old.unit]


def test_a_flag_that_the_hosts_build_lacks_is_refused_before_any_stop(folder):
    node = folder.service("args: --no-mmap").nodes()["a"]
    installed = InstalledBuild({"--load-mode": "MODE"}, None, "1", {})
    builds = {build_of(node.members[0], STOCK_SPARK).id: installed}
    found = ServiceFacts(**vars(running()), profile=STOCK_SPARK, builds=builds, fingerprints={})
    with pytest.raises(BadInput, match="has no `--no-mmap`"):
        plan(node, found, OwnersUnits({}, {}))
