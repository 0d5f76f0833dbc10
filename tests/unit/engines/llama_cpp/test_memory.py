"""The claim against figures that llama.cpp's users have published. Sizes are MiB, as logged."""

from dataclasses import replace

import pytest

from sparkform.engines.llama_cpp.memory import caveats, claim, split_claims
from sparkform.engines.llama_cpp.settings import Settings
from sparkform.engines.llama_cpp.sizing import settings_for
from sparkform.lock.gguf_header import read_shape
from sparkform.spec import Service
from support import gguf_models as models
from support.gguf_models import (
    GEMMA_4_26B_A4B,
    GEMMA_4_31B,
    GEMMA_4_E4B,
    GPT_OSS_120B,
    NEMOTRON_3_NANO,
    QWEN_3_0_6B,
    QWEN_3_5_27B,
    transformer,
)

MIB, GIB = 2**20, 2**30
Q8 = {"cache_type_k": "q8_0", "cache_type_v": "q8_0"}
QWEN_WITH_MTP = QWEN_3_5_27B.but({"block_count": 65, "nextn_predict_layers": 1})
MISTRAL_7B = transformer("llama", 32, 4096, 14336, 32, 8, vocabulary=32000)
NEMOTRON_ULTRA = models.nemotron("MEMEMEME*" * 12, 8192, 5120).but(
    models.state_space(16384, 128, 8, 256)
)


@pytest.fixture(scope="module")
def shape_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.gguf"
    shapes = {}

    def read(model):
        if repr(model) not in shapes:
            with models.write_sparse(path, model).open("rb") as file:
                shapes[repr(model)] = read_shape([file])
        return shapes[repr(model)]

    return read


# Measured on a GB10 by JaimeStill, with build 12098: docs/findings/footprint.md at commit 42bb5c6
# of https://github.com/JaimeStill/spike-model-layout
# Model, settings, projector weights, KV cache, and the fall in MemAvailable in GiB.
GB10 = [
    (GPT_OSS_120B, Settings(131072), 0, 4608 + 36, 65.33),
    (GPT_OSS_120B, Settings(32768, unified=False), 0, 1152 + 108, 61.78),
    (GPT_OSS_120B, Settings(131072, slots=16, unified=False), 0, 4608 + 432, 65.54),
    (GEMMA_4_26B_A4B, Settings(32768, unified=False, ubatch=1120), 1139.46, 640 + 1800, 18.95),
    (GEMMA_4_E4B, Settings(32768, unified=False), 533.83, 512 + 160, 10.40),
    (
        models.GRANITE_EMBEDDING,
        Settings(131072, slots=16, unified=False, ubatch=8192, batch=8192, embeddings=True),
        0,
        0,
        1.52,
    ),
]


@pytest.mark.parametrize(("model", "settings", "projector_weights", "kv", "fall"), GB10)
def test_start_up_on_a_gb10(model, settings, projector_weights, kv, fall, shape_of):
    projector = shape_of(models.PROJECTOR).model_copy(
        update={"tensor_bytes": {"v": int(projector_weights * MIB)}}
    )
    ours = claim(shape_of(model), settings, projector=projector if projector_weights else None)
    assert ours.kv == kv * MIB
    assert fall <= ours.at_start / GIB <= fall + max(fall / 10, 3)
    # The same report saw at most 0.74 GiB of warm-up.
    assert ours.growth >= 0.74 * GIB


# Model, settings, KV cache, recurrent state. None: the log does not show it.
LOGS = {
    "SunOfHomeBoy/blogSrc": (QWEN_3_0_6B, Settings(4096, 1, flash_attention=False), 448, 0),
    "ggml-org/llama.cpp#25228": (QWEN_3_0_6B, Settings(40960), 2400 + 2080, 0),
    "fedora-copr/logdetective#106": (MISTRAL_7B, Settings(2048, flash_attention=False), 256, 0),
    "the same at 32k": (MISTRAL_7B, Settings(32768, flash_attention=False), 4096, 0),
    "SciSharp/LLamaSharp#1099": (
        transformer("qwen2", 36, 2048, 11008, 16, 2),
        Settings(4096),
        144,
        0,
    ),
    "ollama/ollama#790": (
        transformer("gemma", 28, 3072, 24576, 16, 16, 256),
        Settings(2048),
        800 + 96,
        0,
    ),
    "llama.cpp's tools/fit-params": (
        transformer("qwen3moe", 48, 2048, 6144, 32, 4, 128),
        Settings(40960),
        384 + 3456,
        0,
    ),
    # The log gives 1024 sliding cells, which are 40 MiB.
    "ggml-org/llama.cpp#21730": (GEMMA_4_E4B, Settings(131072, 1), 2048 + 40, 0),
    "ggml-org/llama.cpp#24175": (NEMOTRON_ULTRA, Settings(16128), 189, 1576.50),
    "ggml-org/llama.cpp#23792": (QWEN_WITH_MTP, Settings(4096, 3), None, 448.88),
    # Log lines quoted in public repositories, whose addresses are unconfirmed.
    "Gemma 4 31B": (GEMMA_4_31B, Settings(32768), 2560 + 3600, 0),
    "Gemma 4 31B, q8_0": (GEMMA_4_31B, Settings(16384, 1, **Q8), 680 + 637.50, 0),
    "Gemma 4 26B, 1 slot": (GEMMA_4_26B_A4B, Settings(262144, 1, **Q8), 2720 + 159.38, 0),
    "Gemma 4 26B, 4 slots": (GEMMA_4_26B_A4B, Settings(32768, **Q8), 340 + 478.12, 0),
    "MLA": (models.GLM_4_7_FLASH, Settings(3 * 152320, 3, unified=False, **Q8), 12535.09, 0),
    "hybrid": (QWEN_3_5_27B, Settings(200192, 1, **Q8), 6647, 149.62),
    "hybrid with MTP": (
        QWEN_WITH_MTP,
        Settings(8192, speculation=("draft-mtp",), draft_max=2),
        512,
        1795.50,
    ),
}


@pytest.mark.parametrize("source", LOGS)
def test_caches_equal_the_logs(source, shape_of):
    model, settings, kv, recurrent = LOGS[source]
    ours = claim(shape_of(model), settings)
    assert kv is None or ours.kv / MIB == pytest.approx(kv, abs=0.0051)
    assert ours.recurrent / MIB == pytest.approx(recurrent, abs=0.0051)


@pytest.mark.parametrize(
    ("source", "compute"),
    [
        ("SunOfHomeBoy/blogSrc", 422.92 + 12.01),
        ("fedora-copr/logdetective#106", 164.00 + 12.01),
        ("the same at 32k", 2144.00 + 72.01),
        ("Gemma 4 26B, 1 slot", 1887.86),
        ("hybrid", 654.78 + 411.29),
        ("hybrid with MTP", 568.53 + 112.07),
    ],
)
def test_compute_covers_the_logs(source, compute, shape_of):
    model, settings, *_ = LOGS[source]
    assert claim(shape_of(model), settings).compute >= compute * MIB


@pytest.mark.parametrize(
    ("model", "size"),
    [
        pytest.param(GEMMA_4_26B_A4B, 200, id="ollama/ollama#16744"),
        pytest.param(QWEN_3_5_27B, 149.625, id="ggml-org/llama.cpp#21692"),
        pytest.param(QWEN_3_0_6B, 0, id="full attention needs none"),
    ],
)
def test_growth_counts_checkpoints_and_the_prompt_cache(model, size, shape_of):
    bare = claim(shape_of(model), Settings(32768))
    grown = claim(shape_of(model), Settings(32768, checkpoints=8, prompt_cache=GIB))
    assert grown.at_start == bare.at_start
    assert grown.growth - bare.growth == 4 * 8 * size * MIB + GIB


@pytest.mark.parametrize(
    "model", [GEMMA_4_31B, GEMMA_4_E4B, NEMOTRON_3_NANO, QWEN_WITH_MTP, models.GLM_4_7_FLASH]
)
@pytest.mark.parametrize("flash_attention", [True, False])
def test_an_unknown_architecture_claims_no_less(model, flash_attention, shape_of):
    known = shape_of(model)
    unknown = known.model_copy(update={"architecture": "new"})
    settings = Settings(
        8192, flash_attention=flash_attention, checkpoints=2, speculation=("draft-mtp",)
    )
    exact, bound = claim(known, settings), claim(unknown, settings)
    assert all(bound.parts[part] >= size for part, size in exact.parts.items())
    assert caveats(known) == []
    assert "new is unknown" in caveats(unknown)[0]


@pytest.mark.parametrize("model", [GEMMA_4_31B, NEMOTRON_3_NANO])
def test_a_claim_never_falls_as_the_context_grows(model, shape_of):
    shape = shape_of(model)
    totals = [claim(shape, Settings(size, checkpoints=2)).total for size in range(1, 9000, 97)]
    assert totals == sorted(totals)


def test_a_split_shares_out_the_model_and_keeps_the_rest_on_the_head(shape_of):
    shape, settings = shape_of(GEMMA_4_31B), Settings(32768, checkpoints=2, prompt_cache=GIB)
    extras = {"projector": shape_of(models.PROJECTOR), "draft": shape_of(QWEN_3_0_6B)}
    whole = claim(shape, settings, **extras)

    worker, head = split_claims(shape, settings, [24, 37], **extras)

    assert (worker.kv, head.kv) == (whole.kv * 24 // 60, whole.kv * 36 // 60)
    assert worker.weights + head.weights == pytest.approx(whole.weights, abs=MIB)
    assert (worker.projector, worker.draft) == (0, 0)
    assert (head.projector, head.draft, head.growth) == (whole.projector, whole.draft, whole.growth)
    assert worker.growth < GIB


def test_a_head_without_a_gpu_holds_the_first_layers(shape_of):
    shape = shape_of(GPT_OSS_120B)
    worker, head = split_claims(shape, Settings(4096, gpu=False), [7, 30])
    embeddings = shape.tensor_bytes["token_embd.weight"]
    assert head.weights == embeddings + sum(shape.block_bytes[:30])
    assert worker.weights == shape.weights - head.weights


def test_a_split_pays_for_parting_blocks_from_the_cache_that_they_share(shape_of):
    shape, settings = shape_of(GEMMA_4_E4B), Settings(131072)
    together, parted = (split_claims(shape, settings, [n, 43 - n])[1] for n in (22, 24))
    # Three full and fifteen sliding blocks each copy a cache, for each of four micro-batches.
    assert parted.compute - together.compute == 4 * (3 * 512 + 15 * 5) * MIB


def test_a_draft_brings_its_weights_and_a_cache_of_its_own_type(shape_of):
    shape, draft, settings = shape_of(GEMMA_4_31B), shape_of(QWEN_3_0_6B), Settings(32768)
    alone = claim(draft, settings)
    drafted = claim(shape, settings, draft=draft)
    assert drafted.draft > alone.weights + alone.kv
    assert claim(shape, replace(settings, **Q8), draft=draft).draft == drafted.draft
    narrow = replace(settings, draft_cache_type_k="q8_0")
    assert claim(shape, narrow, draft=draft).draft < drafted.draft


@pytest.mark.parametrize("layers", [[], [2, 2], [6, -1]])
def test_a_split_must_cover_the_model(layers, shape_of):
    with pytest.raises(ValueError, match="must share out 5 layers"):
        split_claims(shape_of(models.TINY), Settings(4096), layers)


@pytest.mark.parametrize(
    "unbounded", [{"context": 0}, {"slots": -1}, {"prompt_cache": -1}, {"cache_type_v": "q3"}]
)
def test_settings_that_no_claim_can_cover_are_refused(unbounded):
    with pytest.raises(ValueError, match=next(iter(unbounded))):
        Settings(**{"context": 4096} | unbounded)


@pytest.mark.parametrize(
    ("model", "keys", "ubatch"),
    [
        (GEMMA_4_31B, {}, 1024),
        (GEMMA_4_26B_A4B, {}, 1024),
        (GEMMA_4_31B, {"mmproj": True}, 2048),
        (GEMMA_4_31B, {"ubatch": 2048}, 2048),
        (GEMMA_4_E4B, {}, 2048),
        (GPT_OSS_120B, {}, 2048),
        (QWEN_3_5_27B, {}, 2048),
    ],
)
def test_large_sliding_windows_get_a_smaller_micro_batch(shape_of, model, keys, ubatch):
    assert (
        settings_for(Service(model="o/m", **keys), {"model": shape_of(model)}, gpu=True).ubatch
        == ubatch
    )


@pytest.mark.parametrize(("context", "is_more"), [(512, True), (131072, False)])
def test_direct_io_is_counted_where_the_caches_leave_it_no_room(shape_of, context, is_more):
    shape, plain = shape_of(models.GPT_OSS_120B), Settings(context, ubatch=64)
    direct = claim(shape, replace(plain, direct_io=True))
    assert (direct.at_start > claim(shape, plain).at_start) == is_more
    assert direct.at_start > direct.weights + max(shape.block_bytes) + 256 * 2**20


def test_a_huge_page_is_counted(shape_of):
    shape, plain = shape_of(models.GEMMA_4_31B), Settings(8192)
    more = claim(shape, replace(plain, huge_pages=True)).total - claim(shape, plain).total
    assert more >= 512 * 2**20
