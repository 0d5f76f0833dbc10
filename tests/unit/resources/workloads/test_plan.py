import re
from dataclasses import replace

import pytest

from sparkform.resources.content.builds.desired import build_of
from sparkform.resources.content.builds.facts import InstalledBuild
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.workloads.kind import WorkloadFacts
from sparkform.resources.workloads.managed.plan import OwnersUnits
from sparkform.resources.workloads.plan import plan, starts_in_step
from sparkform.spec import BadInput
from support.facts import running, version
from support.fleets import PAIR, TINY, stock_version

CHAT = "sparkform-chat.service"


def plan_on(node, units):
    found = WorkloadFacts(**vars(units), profile=STOCK_SPARK, builds={}, fingerprints={})
    return plan(node, found, OwnersUnits.of(found, {}, ()), read=None)


def converged(node, *others, **state):
    return running(*map(stock_version, node.members), *others, **state)


KEY, LAN = "api_key: {env: KEY}", "listen: lan, api_key:"
SIZES = r"sizes \d x \d+k with a cache of \S+ MiB -> \d x \d+k with a cache of \S+ MiB"
IN_PLACE = f"repair {CHAT}, without a restart: "


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("context: 2k", "context: 2048", None),
        ("context: 2k", "context: 4k", f"restart chat: context 2k -> 4k, {SIZES}"),
        (
            "",
            "slots: 2, env: {A: b c}",
            f"restart chat: slots 8 -> 2, {SIZES}, env.A unset -> 'b c'",
        ),
        ("args: --temp 1", "", r"restart chat: args \[--temp, 1\] -> unset"),
        ("", "llama_cpp: {cmake: {A: 1}}", r"restart chat: build \w+ -> \w+"),
        (
            "",
            f"draft: {TINY}",
            rf"restart chat: {SIZES}, draft unset -> {TINY}, draft hash unset -> \w+",
        ),
        ("", KEY, "restart chat: api_key added"),
        (f"{LAN} {{env: KEY}}", f"{LAN} none", "restart chat: api_key removed, open to the LAN"),
        ("", "memory: 9 GiB", f"{IN_PLACE}memory unset -> 9.0 GiB"),
        ("", "expect: {ask: Hi, contains: 42}", f"{IN_PLACE}expect unset -> '42' to 'Hi'"),
        ("", "enabled: false", f"park {CHAT}"),
    ],
)
def test_a_changed_key_shows_with_both_values(folder, monkeypatch, old, new, line):
    monkeypatch.setenv("KEY", "hunter2")
    before = converged(folder.service(old).nodes()["a"])
    step = plan_on(folder.service(new).nodes()["a"], before).step("run")
    assert re.fullmatch(line, "\n".join(step.lines)) if line else step is None


def test_a_record_with_no_keys_is_compared_by_its_flags(folder):
    (chat,) = folder.service("context: 2k, cache: 1 GiB").nodes()["a"].members
    before = running(replace(stock_version(chat), settings={}))
    (line,) = (
        plan_on(folder.service("context: 4k, cache: 1 GiB").nodes()["a"], before).step("run").lines
    )
    assert line.startswith("restart chat: --ctx-size 16384 -> 32768")


@pytest.mark.parametrize(
    ("here", "there", "is_parked", "waits"),
    [
        ("", "chat: {model: %s}", False, True),
        ("", "talk: {model: %s, alias: chat}", False, True),
        ("chat: {model: %s, enabled: false}", "chat: {model: %s}", True, True),
        ("", "chat: {model: %s, enabled: false}", False, False),
        ("", "other: {model: %s}", False, False),
    ],
)
def test_a_moved_service_waits_for_its_new_host(folder, here, there, is_parked, waits):
    before = converged(folder.service().nodes()["a"])
    hosts = f"hosts: {{a: {{services: {{{here}}}}}, b: {{services: {{{there}}}}}}}"
    made = plan_on(folder.write(hosts.replace("%s", TINY)).nodes()["a"], before)
    retiring = [(list(one.successors), one.is_parked) for one in made.retiring.values()]
    assert (retiring, made.remove) == (([(["b"], is_parked)], []) if waits else ([], [CHAT]))


def test_only_its_own_units_are_removed(folder):
    found = running(version("gone"), version("exporter", declared_in="deploy.py"))
    made = plan_on(folder.host("").nodes()["a"], found)
    assert made.remove == ["sparkform-gone.service"]
    assert made.step("run").gone == ["gone"]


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
        ("a", "ab", ["it has died"], ""),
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
    found = WorkloadFacts(**vars(running(old)), profile=STOCK_SPARK, builds={}, fingerprints={})
    owners = OwnersUnits.of(found, {old.unit: replace(old, claim=1)}, ["deploy.py"])
    assert plan(node, found, owners, read=None).step("run").request.orders.yielding == [old.unit]


def test_a_flag_that_the_hosts_build_lacks_is_refused_before_any_stop(folder):
    node = folder.service("args: --no-mmap").nodes()["a"]
    installed = InstalledBuild({"--load-mode": "MODE"}, None, "1")
    builds = {build_of(node.members[0], STOCK_SPARK).id: installed}
    found = WorkloadFacts(**vars(running()), profile=STOCK_SPARK, builds=builds, fingerprints={})
    with pytest.raises(BadInput, match="has no `--no-mmap`"):
        plan(node, found, OwnersUnits({}, {}), read=None)
