"""A share that could freeze its host while it loads is refused, with the largest that fits."""

import re

import pytest

from sparkform.fleet.advice import overfilled
from sparkform.fleet.budget import budget_of
from sparkform.fleet.prepare import prepare
from sparkform.spec import BadInput
from sparkform.spec.scalars import GIB
from support.fleets import GEMMA

SHARE = "engine: vllm, image: mine, model: google/gemma-4-E4B-it"
CHAT = f"model: {GEMMA}:Q4_0, context: 8k"


@pytest.mark.parametrize(
    ("keys", "others", "asked", "largest"),
    [
        ("", "", "0.7", "0.66"),
        ("", "", "0.9", "0.66"),
        ("", "", "90 GiB", "79.5 GiB"),
        ("", "gateway: {}", "0.65", "0.64"),
        ("start: on-demand", "gateway: {}", "0.7", "0.64"),
        ("", "apps: {page: {image: page, memory: 20 GiB}}", "0.6", "0.49"),
    ],
)
def test_each_fix_that_is_offered_passes(folder, sparkform, keys, others, asked, largest):
    def check(memory, host=""):
        services = f"services: {{v: {{{SHARE}, memory: {memory}, {keys}}}}}"
        folder.host(", ".join(filter(None, [services, others, host])))
        return sparkform("check")

    status, _, errors = check(asked)
    assert status == 2 and "default.yaml:2: hosts.a.services.v: loading it could freeze a" in errors
    assert f"give v `memory: {largest}`" in errors
    with pytest.raises(BadInput, match="could freeze"):
        prepare(folder.load())
    (accepting,) = re.findall(r"`(memory: \{accept_freeze_risk.*?)`", " ".join(errors.split()))
    assert check(largest)[0] == check(asked, accepting)[0] == 0


@pytest.mark.parametrize(("start", "fits"), [("boot", False), ("on-demand", True)])
def test_only_a_share_on_demand_has_the_sleepers_make_way(folder, start, fits):
    share = f"v: {{{SHARE}, memory: 0.5, start: {start}}}"
    folder.host(f"gateway: {{}}, services: {{{share}, chat: {{{CHAT}, start: on-demand}}}}")
    budget = budget_of(folder.nodes()["a"])
    assert budget.spare > 0 and budget.fits == fits


def test_what_a_host_already_runs_can_take_the_allowance(folder):
    node = folder.host(f"services: {{v: {{{SHARE}, memory: 0.6}}}}").nodes()["a"]
    assert budget_of(node).fits
    (refusal,) = overfilled(node, budget_of(node, strangers={"ollama": 20 * GIB}))
    assert "could freeze" in refusal.cause and refusal.fix.startswith("stop ollama")


def test_a_worker_keeps_its_own_allowance(folder, sparkform):
    folder.write(f"""
        hosts:
          a:
            memory: {{accept_freeze_risk: true}}
            services: {{v: {{{SHARE}, memory: 0.7, workers: b}}}}
          b:
        links: [{{hosts: [a, b]}}]
    """)
    status, _, errors = sparkform("check")
    assert status == 2 and "could freeze b" in errors and "could freeze a" not in errors


def test_a_host_with_no_gpu_needs_no_allowance(folder, sparkform):
    folder.host(f"accelerator: cpu, services: {{v: {{{SHARE}, memory: 0.7}}}}")
    status, output, _ = sparkform("check")
    assert status == 0 and "freeze" not in output


@pytest.mark.parametrize(
    "flag", ["", "--gpu-memory-utilization 0.9", "--gpu-memory-utilization-gb 100"]
)
def test_an_imported_share_passes_beside_a_gateway(folder, sparkform, flag):
    recipe = folder.path / "recipe.yaml"
    recipe.write_text(f"container: mine\ncommand: vllm serve google/gemma-4-E4B-it {flag}")
    folder.write("hosts: {a: {gateway: {}}}", all=sparkform("import", str(recipe))[1])
    assert sparkform("check")[0] == 0
