"""Spare memory goes to llama.cpp's services, and gives way to everything."""

import json
from dataclasses import replace
from itertools import combinations, pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sparkform.engines.llama_cpp.argv import server_argv
from sparkform.engines.llama_cpp.unit import server_setup
from sparkform.fleet.budget import budget_of
from sparkform.fleet.node import Node
from sparkform.fleet.prepare import budget_problems
from sparkform.fleet.sizes import give_way
from sparkform.lock.file import write_lock
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.workloads.services.desired import place
from sparkform.spec.scalars import GIB
from support.fleets import GEMMA, GPT_OSS, QWEN, TINY

DENSE, SMALL = f"{GEMMA}:Q4_0", "ggml-org/gemma-4-E2B-it-GGUF"
HYBRID = "ggml-org/NVIDIA-Nemotron-3-Nano-30B-A3B-GGUF"
SHARE = {"engine": "vllm", "image": "vllm-node", "model": "google/gemma-4-E4B-it", "memory": 0.25}
LLAMA_CPP = st.fixed_dictionaries(
    {"model": st.sampled_from([DENSE, SMALL, HYBRID, GPT_OSS, TINY])},
    optional={
        "context": st.sampled_from(["4k", "64k"]),
        "slots": st.sampled_from([1, 3, 16]),
        "cache": st.just("2 GiB"),
        "start": st.just("on-demand"),
    },
)
OTHERS = st.sampled_from([SHARE, SHARE | {"start": "on-demand"}, {"model": SMALL, "task": "embed"}])


def locked(folder, services, **host):
    """Give host `a` once its lock is written."""
    hosts = {"a": {"services": services, "gateway": {}} | host}
    node = folder.write(json.dumps({"hosts": hosts})).nodes()["a"]
    write_lock(folder.inventory, node.lock)
    return node


def sizes(node):
    return {member.name: member.service.sizes for member in node.members}


def loadable_together(budget):
    sets = (some for n in range(5) for some in combinations(sorted(budget.on_demand), n))
    room = budget.room_on_demand
    return {some for some in sets if sum(budget.claims[label].total for label in some) <= room}


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(LLAMA_CPP | LLAMA_CPP | OTHERS, min_size=1, max_size=4),
    st.sampled_from([64, 120, 250]),
    st.integers(1, 40),
)
def test_spare_memory_refuses_parts_and_restarts_nothing(folder, some, total, stranger):
    folder.lock_file.unlink(missing_ok=True)
    services = {f"s{index}": keys for index, keys in enumerate(some)}
    memory = {"total": f"{total} GiB", "max_fraction": 0.8}
    node = locked(folder, services, memory=memory)
    least, budget = budget_of(node.unsized), budget_of(node)
    assert budget.fits == least.fits
    assert loadable_together(budget) == loadable_together(least)
    if not least.fits:
        return

    assert sizes(locked(folder, services, memory=memory, packages=["jq"])) == sizes(node)

    strangers = {"a program": stranger * GIB}
    smaller = give_way(node, crowded := budget_of(node, strangers=strangers))
    assert budget_of(smaller, strangers=strangers).fits == replace(least, strangers=strangers).fits
    assert smaller is node or not crowded.fits or budget.on_demand

    larger = locked(folder, services | {"new": {"model": SMALL}}, memory=memory)
    assert budget_of(larger).fits == budget_of(larger.unsized).fits


@pytest.mark.parametrize(
    ("keys", "summary"),
    [
        ({}, "6 people at once, with up to 65,536 tokens each, and keeps 8 conversations"),
        ({"model": GPT_OSS}, "6 people at once, with up to 98,304 tokens each, and keeps 12"),
        ({"model": HYBRID}, "8 people at once, with up to 131,072 tokens each"),
        ({"slots": 10, "context": "32k"}, "10 people at once, with up to 32,768 tokens each"),
        ({"slots": 8, "context": "256k"}, "Memory allows only 3 of its 8 `slots`"),
        ({"memory": "50 GiB"}, "3 people at once, with up to 32,768"),
        ({"model": {"path": "/m.gguf"}, "memory": "9 GiB"}, "1 person at a time, with up to 8,192"),
        ({"model": {"path": "/m.gguf"}, "memory": "9 GiB", "cache": "1 GiB"}, "4 people at once"),
        ({"model": SMALL, "task": "embed"}, "4 inputs at once, with up to 2,048 tokens each"),
    ],
)
def test_check_says_how_many_it_serves(folder, sparkform, keys, summary):
    folder.write(json.dumps({"hosts": {"a": {"services": {"chat": {"model": DENSE} | keys}}}}))
    assert summary in " ".join(sparkform("check")[1].split())


def test_claims_grow_to_the_largest_share_and_no_further(folder):
    budget = budget_of(locked(folder, {"x": {"model": DENSE}, "y": {"model": HYBRID}}))
    assert 0.79 < sum(budget.counted.values()) / budget.total <= 0.8


def test_a_service_shrinks_only_for_a_need_and_grows_only_when_asked(folder, sparkform):
    chat = {"chat": {"model": DENSE}}
    alone = sizes(locked(folder, chat))["chat"]
    assert sizes(locked(folder, chat | {"new": {"model": TINY}}))["chat"] == alone
    crowded = sizes(locked(folder, chat | {"new": {"model": SMALL, "slots": 64}}))
    assert crowded["new"].slots == 64 and crowded["chat"] != alone
    assert sizes(locked(folder, chat))["chat"] == crowded["chat"]
    assert sparkform("lock", "--upgrade", "sizes")[0] == 0
    assert sizes(folder.nodes()["a"])["chat"] == alone


def test_a_group_gives_way_on_its_worker(folder):
    hosts = f"{{a: {{services: {{big: {{model: '{QWEN}:Q4_K_M', workers: b}}}}}}, b: }}"
    nodes = folder.write(f"hosts: {hosts}\nlinks: [{{hosts: [a, b]}}]").nodes()
    assert not budget_problems(list(nodes.values()))
    strangers = {"a program": budget_of(nodes["b"].unsized).spare - GIB}
    worker = give_way(nodes["b"], budget_of(nodes["b"], strangers=strangers))
    assert budget_of(worker, strangers=strangers).fits
    head = Node(worker.fleet, worker.lock, "a")
    assert sizes(head)["big"].slots < sizes(nodes["a"])["big"].slots


@pytest.mark.parametrize(
    ("keys", "cache"),
    [({"cache": "20 GiB"}, 20 * GIB), ({"args": "-cram 20480"}, 20 * GIB), ({"cache": "8 GiB"}, 0)],
)
def test_an_older_build_has_room_to_pass_its_prompt_cache_by_a_prompt(folder, keys, cache):
    (chat,) = locked(folder, {"chat": {"model": DENSE, "context": "32k"} | keys}).members
    setup = replace(server_setup(place(chat, STOCK_SPARK)), known_flags={"--cache-ram": "N"})
    argv = server_argv(chat.service, setup)
    given = int(dict(pairwise(argv))["--cache-ram"]) * 2**20
    # 2.5 GiB of tokens, and a window of 800 MiB for itself and for each of four checkpoints.
    assert given == (cache and pytest.approx(cache - 6.41 * GIB, rel=0.01))
