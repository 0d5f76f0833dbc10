"""A host is refused before it is overfilled, and each remedy that is offered works."""

import copy
import re

import pytest
import yaml

from sparkform.fleet.advice import notes, overfilled
from sparkform.fleet.budget import budget_of
from sparkform.fleet.prepare import budget_problems
from sparkform.fleet.remedies import remedies
from sparkform.lock.file import write_lock
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.spec.scalars import GIB
from support.fleets import GEMMA, GPT_OSS, QWEN, TINY

VLLM = "engine: vllm, image: vllm-node, model: google/gemma-4-E4B-it, port: 8000"
BIG = f"big: {{model: '{GPT_OSS}', context: 64k, port: 2000}}"


def refusals(folder):
    return [str(problem) for problem in budget_problems(list(folder.nodes().values()))]


def test_two_limits_of_70_gib_are_refused(folder):
    each = f"model: {TINY}, memory: 70 GiB"
    (refusal,) = refusals(folder.host(f"services: {{x: {{{each}}}, y: {{{each}, port: 2000}}}}"))
    assert "70.0 GiB for x + 70.0 GiB for y + 8.0 GiB for the reserve = 148.0 GiB" in refusal
    assert "cgroups do not see CUDA memory" in refusal


def test_a_share_and_a_model_are_summed(folder):
    folder.host(f"services: {{v: {{{VLLM}, memory: 0.8}}, chat: {{model: '{GEMMA}:Q4_0'}}}}")
    (refusal,) = refusals(folder)
    assert re.search(r"95\.7 GiB for v \+ \S+ GiB for chat .* the host has 119\.6 GiB", refusal)


@pytest.mark.parametrize(("total", "fits"), [(78 * GIB, True), (78 * GIB - 1, False)])
def test_the_budget_is_exact(folder, total, fits):
    node = folder.service("memory: 70 GiB", host=f"memory: {{total: {total} B}}").nodes()["a"]
    assert budget_of(node).fits == fits


def test_a_host_is_judged_by_its_real_memory_and_its_strangers(folder):
    node = folder.service(model=f"{GEMMA}:Q4_0", host="memory: {total: 200 GiB}").nodes()["a"]
    node = node.unsized
    assert not budget_of(node, 32 * GIB).fits
    strangers = {"python (7)": 96581 * 2**20, "Xorg (8)": 2**20}
    (refusal,) = overfilled(node, budget_of(node, STOCK_SPARK.memory, strangers))
    assert "94.3 GiB for python (7)" in refusal.cause
    assert refusal.fix.startswith("stop python (7)\n")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("memory: 0.85", "raising `memory.max_fraction`"),
        ("memory: 100 GiB", "a share of 0.84 is above 0.8"),
        ("memory: 0.1", "12.0 GiB cannot hold 14.9 GiB of weights"),
        ("memory: 0.4, args: --gpu_memory_utilization=0.9", "set `memory`"),
    ],
)
def test_a_bad_share(folder, keys, words):
    folder.host(f"memory: {{accept_freeze_risk: true}}, services: {{v: {{{VLLM}, {keys}}}}}")
    assert words in str(folder.problem())


@pytest.mark.parametrize(("share", "warns"), [(0.6, False), (0.7, True), (0.9, True)])
def test_an_accepted_share_is_warned_of_when_its_start_may_not_fit(folder, share, warns):
    accepted = "memory: {max_fraction: 0.9, accept_freeze_risk: true}"
    folder.host(f"{accepted}, services: {{v: {{{VLLM}, memory: {share}}}}}")
    budget = budget_of(node := folder.nodes()["a"])
    assert (budget.fits, budget.claims["v"].total) == (True, int(share * STOCK_SPARK.memory))
    assert any("not a ceiling" in note for note in notes(node, budget)) == warns


def test_a_host_with_nothing_to_serve_always_fits(folder):
    node = folder.service("enabled: false", host="memory: {total: 1 GiB}").nodes()["a"]
    assert budget_of(node).fits
    assert list(notes(node, budget_of(node))) == []


def test_memory_cannot_shrink_a_claim(folder):
    problem = folder.service("memory: 20 GiB", model=f"{GEMMA}:Q4_0").problem()
    assert problem.cause.startswith("is 20.0 GiB, but the service can take")


def test_a_smaller_number_is_no_remedy_for_what_cannot_be_measured(folder):
    (refusal,) = refusals(folder.service("memory: 115 GiB", model="{path: /m.gguf}"))
    assert "fix: no one change is enough" in refusal


def applied(fleet, remedy):
    """The fleet after its owner has done as a remedy says."""
    fleet = copy.deepcopy(fleet)
    services = fleet["hosts"]["a"]["services"]
    names = re.findall(r"\b(?:big|chat|v)\b", remedy)
    service = services[names[0]]
    if remedy.startswith("park"):
        for name in names:
            services[name]["enabled"] = False
    elif "on-demand" in remedy:
        fleet["hosts"]["a"]["gateway"] = {}
        for name in names:
            services[name]["start"] = "on-demand"
    elif remedy.startswith("remove `split`"):
        del service["split"]
    elif setting := re.search(r"`(context|memory|ubatch): (.+)`", remedy):
        service[setting[1]] = setting[2]
    elif quant := re.search(r"quant `(\w+)` of (\S+)", remedy):
        service["model"] = f"{quant[2]}:{quant[1]}"
    else:
        added = ["x", "y", "z"][: 3 if "three" in remedy else 2 if "two" in remedy else 1]
        service["workers"] = [*service.get("workers", []), *added]
        fleet["hosts"] |= dict.fromkeys(added)
        fleet["links"] = [{"hosts": list(fleet["hosts"])}]
    return fleet


@pytest.mark.parametrize(
    ("services", "offered"),
    [
        (
            f"chat: {{model: '{GEMMA}:BF16', context: 256k, ubatch: 8k}}",
            "context ubatch Q8_0 second",
        ),
        (f"big: {{model: '{QWEN}:Q4_K_M'}}", "second"),
        (f"big: {{model: '{QWEN}:Q8_0'}}", "two"),
        (f"big: {{model: '{QWEN}:Q8_0', workers: [b]}}", "Q4_K_M one"),
        (
            f"big: {{model: '{QWEN}:Q4_K_M', workers: [b], context: 400k, args: --rope-scale 4}}",
            "context one",
        ),
        (f"big: {{model: '{QWEN}:Q4_K_M', workers: [b], split: {{a: 9, b: 1}}}}", "split"),
        (
            f"{BIG}, chat: {{model: '{GEMMA}:Q4_0', ubatch: 2k, context: 128k}}",
            "context context ubatch on-demand park second second",
        ),
        (f"{BIG}, chat: {{model: '{GEMMA}:BF16', slots: 1}}", "Q4_0 on-demand park second second"),
        (f"v: {{{VLLM}, memory: 0.8}}, chat: {{model: '{GEMMA}:Q4_0'}}", "memory park"),
    ],
)
def test_every_remedy_fits_when_applied(folder, services, offered):
    text = f"{{hosts: {{a: {{services: {{{services}}}}}, b: }}, links: [{{hosts: [a, b]}}]}}"
    node = folder.write(text).nodes()["a"]
    write_lock(folder.inventory, node.lock)
    assert refusals(folder)
    found = list(remedies(node.unsized, budget_of(node.unsized)))
    assert len(found) == len(offered.split()), found
    for remedy, word in zip(found, offered.split(), strict=True):
        assert word in remedy
        assert refusals(folder.write(yaml.dump(applied(yaml.safe_load(text), remedy)))) == []
        if context := re.search(r"context: (\d+)", remedy):
            larger = remedy.replace(context[1], str(int(context[1]) + 1024))
            assert refusals(folder.write(yaml.dump(applied(yaml.safe_load(text), larger))))
