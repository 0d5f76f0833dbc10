"""A claim counts what llama.cpp loads, and gives way to `memory` where it is only a bound."""

from dataclasses import replace

import pytest

from sparkform.engines.llama_cpp.argv import server_argv
from sparkform.engines.llama_cpp.unit import server_setup
from sparkform.fleet.budget import budget_of
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.workloads.services.desired import place
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import GIB
from support import gguf_models as models
from support.fleets import publish_models, stock_version

TABLE = 28_800_000_000


@pytest.fixture(autouse=True)
def published(own_hub, tmp_path):
    files = {
        "qwen-Q4_K.gguf": models.QWEN_4_EXP,
        "gemma-Q8_0.gguf": models.GEMMA_4_E4B,
        "new-Q4_0.gguf": models.GEMMA_4_31B.but(architecture="gemma4-next"),
    }
    publish_models(own_hub, "o/m", tmp_path, files)


def served(folder, quant, keys=""):
    node = folder.service(keys, model=f"o/m:{quant}").nodes()["a"]
    return node.members[0], budget_of(node)


def test_qwen4exp_fits_at_its_whole_context_with_its_table_on_disk(folder):
    member, budget = served(folder, "Q4_K", "context: 262144")
    size = member.node.lock.models["o/m:Q4_K"].shape.weights
    assert (round(size / GIB, 1), budget.claims["chat"].weights) == (103.7, size - TABLE)
    assert budget.fits and "--lazy-mode on" in stock_version(member).text


@pytest.mark.parametrize("keys", ["args: -lzm auto", "env: {LLAMA_ARG_LAZY_MODE: 'off'}"])
def test_with_another_mode_a_spark_loads_the_table(folder, sparkform, keys):
    member, budget = served(folder, "Q4_K", f"context: 262144, {keys}")
    assert round(budget.claims["chat"].weights / GIB, 1) == 103.7
    assert "--lazy-mode on" not in stock_version(member).text
    status, _, errors = sparkform("check")
    assert status == 2 and "`--lazy-mode on` at the end of `args`" in " ".join(errors.split())


def test_gemmas_table_is_loaded_unless_the_owner_says_otherwise(folder):
    member, loaded = served(folder, "Q8_0")
    lazy = served(folder, "Q8_0", "args: --lazy-mode on")[1]
    table = 42 * 256 * 262144 * 34 // 32
    assert loaded.claims["chat"].weights - lazy.claims["chat"].weights == table
    assert "--lazy-mode" not in stock_version(member).text


def test_a_build_that_would_load_the_table_is_refused(folder):
    member, _ = served(folder, "Q4_K")
    setup = replace(server_setup(place(member, STOCK_SPARK)), known_flags={"--no-mmap": ""})
    with pytest.raises(Invalid, match="no `--lazy-mode`"):
        server_argv(member.service, setup)


def test_memory_stands_for_an_upper_bound_down_to_the_weights(folder, sparkform):
    assert not served(folder, "Q4_0", "context: 128k")[1].fits
    assert "the `memory` that you have seen" in " ".join(sparkform("check")[2].split())
    assert (
        served(folder, "Q4_0", "context: 128k, memory: 40 GiB")[1].claims["chat"].total == 40 * GIB
    )
    status, output, _ = sparkform("check")
    assert status == 0 and "`memory` stands in place of that bound" in " ".join(output.split())
    assert "takes more than" in folder.service("memory: 15 GiB", model="o/m:Q4_0").problem().cause
    assert "can take" in folder.service("memory: 80 GiB", model="o/m:Q4_K").problem().cause
