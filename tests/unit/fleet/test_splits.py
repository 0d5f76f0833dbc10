"""Layers follow the declared budgets, and stay where they are while they fit."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkform.fleet.advice import notes
from sparkform.fleet.apportion import apportion
from sparkform.fleet.budget import budget_of
from sparkform.lock.file import write_lock
from support.fleets import GPT_OSS, QWEN, TINY

BIG = f"{QWEN}:Q4_K_M"


def pair(folder, model=BIG, keys="", a="", b=""):
    """Locks a pair, as a converge would."""
    nodes = folder.write(
        f"""
        hosts:
          a: {{services: {{big: {{model: "{model}", workers: [b], {keys}}}, {a}}}}}
          b: {{{b}}}
        links: [{{hosts: [a, b]}}]
        """
    ).nodes()
    write_lock(folder.inventory, nodes["a"].lock)
    return nodes


def layers(nodes):
    return nodes["a"].lock.groups["a/big"].layers


def neighbour(size):
    return f"small: {{model: {TINY}, port: 2000, memory: {size} GiB}}"


@given(st.lists(st.floats(0.01, 1000), min_size=1, max_size=16), st.integers(16, 100))
def test_every_layer_is_given_out_and_every_host_gets_one(weights, total):
    counts = apportion(total, weights)
    assert sum(counts) == total
    assert min(counts) >= 1
    assert all(n <= 1 + total * w / sum(weights) for n, w in zip(counts, weights, strict=True))


def test_equal_hosts_are_filled_equally(folder):
    nodes = pair(folder)
    a, b = (budget_of(node.unsized) for node in nodes.values())
    assert sum(layers(nodes).values()) == 95
    assert 0 < a.spare == pytest.approx(b.spare, abs=2 * 2**30)
    weights = sum(claim.weights for budget in (a, b) for claim in budget.claims.values())
    assert weights == nodes["a"].lock.models[BIG].shape.weights


def test_a_split_is_kept_until_it_does_not_fit(folder):
    even = layers(pair(folder))
    assert layers(pair(folder, b=f"services: {{{neighbour(20)}}}")) == even
    crowded = pair(folder, b=f"services: {{{neighbour(50)}}}")
    assert layers(crowded)["b"] < even["b"]
    assert all(budget_of(node).fits for node in crowded.values())
    assert layers(pair(folder)) == layers(crowded)


def test_a_given_split_is_followed(folder):
    assert pair(folder, keys="split: {a: 3, b: 2}")["a"].members[0].layers == (38, 57)


@pytest.mark.parametrize(
    ("model", "beside", "expected"),
    [
        (BIG, "", []),
        (GPT_OSS, "", ["big would fit on one Spark, where it is faster: remove its `workers`"]),
        (GPT_OSS, neighbour(60), ["big would fit on one Spark of its own, where it is faster"]),
    ],
)
def test_a_model_that_needs_no_worker_is_noted(folder, model, beside, expected):
    head = pair(folder, model, a=beside)["a"]
    assert list(notes(head, budget_of(head))) == expected


def test_a_workers_port_stays_and_avoids_others(folder):
    def ports(**changes):
        groups = pair(folder, TINY, **changes)["a"].lock.groups
        return {key: group.ports["b"] for key, group in groups.items()}

    other = f"also: {{model: {TINY}, workers: [b], port: 2000}}"
    assert ports(b=f"services: {{own: {{model: {TINY}, port: 50052}}}}") == {"a/big": 50053}
    assert ports() == {"a/big": 50053}
    folder.lock_file.unlink()
    assert ports() == {"a/big": 50052}
    assert ports(keys="enabled: false", a=other) == {"a/big": 50052, "a/also": 50053}
    assert ports(a=other) == {"a/big": 50052, "a/also": 50053}
