"""llama.cpp's own programs judge the memory arithmetic, on sparse files."""

import json
import random
import re
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from sparkform.engines import likely_cause
from sparkform.engines.llama_cpp.architectures import KNOWN
from sparkform.engines.llama_cpp.memory import claim, split_claims
from sparkform.engines.llama_cpp.settings import CACHE_TYPES, Settings
from sparkform.engines.llama_cpp.weights import table_bytes
from sparkform.lock.gguf_header import read_shape
from support import gguf_models as models
from support.gguf_models import experts, state_space, transformer, write_sparse
from support.prebuilt import on_this_machine

MIB = 2**20
DRAWS = 4
WINDOW = "attention.sliding_window"
SECTIONS = {"rope.dimension_sections": [16, 24, 24, 0]}
MTP = {"nextn_predict_layers": 1}

LLAMA = transformer("llama", 32, 4096, 14336, 32, 8, vocabulary=128256)
QWEN_MOE = transformer("qwen3moe", 48, 2048, 6144, 32, 4, 128).but(experts(128, 8, 768))
QWEN_NEXT = models.QWEN_3_5_27B.but(
    experts(256, 8, 512, 512)
    | state_space(4096, 128, 16, 32)
    | {"embedding_length": 2048, "attention.head_count": 16, "feed_forward_length": None}
).cut_to(12)
GEMMA_3 = transformer("gemma3", 26, 2560, 10240, 8, 4, 256, vocabulary=262144, tied=True)
GLM = transformer("glm4moe", 47, 4096, 10944, 96, 8, 128, vocabulary=151552).but(
    experts(128, 8, 1408) | MTP | {"expert_shared_count": 1, "leading_dense_block_count": 1}
)
BERT = transformer("bert", 12, 1024, 4096, 16, 16, vocabulary=30522).but(
    {"attention.causal": False, "context_length": 8192, "pooling_type": 1}
)
MODELS = {
    "bert": BERT,
    "nomic-bert": BERT.but(architecture="nomic-bert"),
    "modern-bert": models.GRANITE_EMBEDDING,
    "gemma-embedding": GEMMA_3.but({WINDOW: 512}, architecture="gemma-embedding"),
    "llama": LLAMA,
    "llama with defaults": LLAMA.but({"attention.head_count_kv": None}, tied=True),
    "llama with experts": LLAMA.but(experts(8, 2, None)),
    "mistral3": LLAMA.but({WINDOW: 4096}, architecture="mistral3"),
    "phi3": LLAMA.but({WINDOW: 2047}, architecture="phi3"),
    "granite": LLAMA.but({"logit_scale": 8.0}, architecture="granite"),
    "qwen2": LLAMA.but(architecture="qwen2"),
    "qwen2vl": LLAMA.but(SECTIONS, architecture="qwen2vl"),
    "qwen3": models.QWEN_3_0_6B,
    "qwen3vl": models.QWEN_3_0_6B.but(SECTIONS | {"n_deepstack_layers": 3}, architecture="qwen3vl"),
    "qwen3moe": QWEN_MOE,
    "qwen3vlmoe": QWEN_MOE.but(SECTIONS | {"n_deepstack_layers": 3}, architecture="qwen3vlmoe"),
    "qwen35": models.QWEN_3_5_27B.cut_to(9).but(MTP),
    "qwen35moe": QWEN_NEXT.but({"full_attention_interval": 3}, architecture="qwen35moe"),
    "qwen3next": QWEN_NEXT.but(architecture="qwen3next"),
    "qwen4exp": models.QWEN_4_EXP,
    "gemma2": GEMMA_3.but(architecture="gemma2"),
    "gemma3": GEMMA_3.but({WINDOW: 1024}),
    "gemma3 with a period": GEMMA_3.but({WINDOW: 700, f"{WINDOW}_pattern": 4}),
    "gemma3 without a window": GEMMA_3,
    "gemma4 31B": models.GEMMA_4_31B,
    "gemma4 26B-A4B": models.GEMMA_4_26B_A4B,
    "gemma4 E4B": models.GEMMA_4_E4B,
    "gpt-oss": models.GPT_OSS_120B,
    "glm4moe": GLM,
    "minimax-m2": transformer("minimax-m2", 62, 3072, 1536, 48, 8, 128).but(
        experts(256, 8, 1536) | {"expert_gating_func": 2}
    ),
    "deepseek2": models.GLM_4_7_FLASH,
    "deepseek2 before MLA": models.GLM_4_7_FLASH.but(
        {
            "attention.head_count_kv": 20,
            "attention.key_length": 192,
            "attention.value_length": 128,
            "attention.key_length_mla": None,
            "attention.value_length_mla": None,
        }
    ),
    "mistral4": models.GLM_4_7_FLASH.but(architecture="mistral4"),
    "nemotron_h_moe": models.NEMOTRON_3_NANO,
    "nemotron_h": models.NEMOTRON_3_NANO.cut_to(14).but(
        experts(None, None, None), architecture="nemotron_h"
    ),
    "granitehybrid": transformer("granitehybrid", 10, 1536, 512, 12, [0, 0, 0, 4, 0] * 2).but(
        experts(64, 6, None, 1024) | state_space(3072, 128, 1, 48)
    ),
}


def small(model, blocks):
    """llama-server really allocates and runs its model, so it gets a narrow one."""
    narrow = model.cut_to(blocks).but({"embedding_length": 256}, vocabulary=512, tokenizer=True)
    return narrow.but(experts(4, 2, 256, None) if "expert_count" in model.hyperparameters else {})


GEMMA = small(models.GEMMA_4_31B, 6).but(
    {"feed_forward_length": 256, "attention.head_count": 16, WINDOW: 64}
)
QWEN = small(models.QWEN_3_5_27B, 5).but(MTP | {"feed_forward_length": 256})
ASSISTANT = GEMMA.but(
    {"embedding_length": 128, "embedding_length_out": 256, "nextn_predict_layers": 6},
    architecture="gemma4-assistant",
)
NEMOTRON = small(models.nemotron("ME*ME", 256, 256), 5).but(
    MTP | {"attention.head_count_kv": [0, 0, 2, 0, 2], "expert_shared_feed_forward_length": 256}
)
NEXT = QWEN.but(experts(4, 2, 256, 256), architecture="qwen3next")
DRAFT = small(models.QWEN_3_0_6B, 3)
SERVED = {
    "one pool for all slots": (GEMMA, None, Settings(3000, slots=3, ubatch=128)),
    "a batch below the micro-batch": (GEMMA, None, Settings(4096, slots=2, batch=200)),
    "MTP": (QWEN, None, Settings(2048, speculation=("draft-mtp",), draft_cache_type_k="q8_0")),
    "MTP on Nemotron": (NEMOTRON, None, Settings(2048, speculation=("draft-mtp",), draft_max=2)),
    "MTP that cannot roll back": (NEXT, None, Settings(2048, speculation=("draft-mtp",))),
    "MTP found in the draft": (QWEN, QWEN, Settings(2048, slots=2)),
    "n-grams": (QWEN, None, Settings(2048, speculation=("ngram-mod",))),
    "a draft model": (GEMMA, DRAFT, Settings(8192, speculation=("draft-simple",))),
    "an assistant": (GEMMA, ASSISTANT, Settings(2048, speculation=("draft-mtp",))),
    "embeddings": (DRAFT, None, Settings(4096, ubatch=2048, embeddings=True)),
}


def test_every_known_architecture_is_swept():
    swept = {model.architecture for model in (*MODELS.values(), ASSISTANT)}
    assert swept == set(KNOWN)


@pytest.mark.parametrize("name", MODELS)
def test_one_host(name, llama_cpp_build, tmp_path):
    path, shape = written(tmp_path / "model.gguf", MODELS[name])
    for settings in drawn_settings(name, shape):
        devices, log = fit(llama_cpp_build, path, settings)
        weights, _, compute = devices["Host"]
        ours = claim(shape, settings)
        assert_logged(ours.kv, sizes(log, "llama_kv_cache: size"), settings)
        assert_logged(ours.recurrent, sizes(log, "llama_memory_recurrent: size"), settings)
        assert ours.weights >= weights * MIB, settings
        assert ours.compute >= compute * MIB, settings

        bound = claim(shape.model_copy(update={"architecture": "new"}), settings)
        assert all(bound.parts[part] >= size for part, size in ours.parts.items()), settings


@pytest.mark.parametrize("gpu", [True, False], ids=["GPU head", "CPU head"])
@pytest.mark.parametrize(
    "name", ["gemma4 31B", "gemma4 E4B", "gpt-oss", "qwen35", "deepseek2", "nemotron_h", "bert"]
)
def test_split(name, gpu, llama_cpp_build, workers, tmp_path):
    path, shape = written(tmp_path / "model.gguf", MODELS[name])
    chance = random.Random(f"{name} {gpu}")
    settings = replace(drawn_settings(f"{name} {gpu}", shape)[0], gpu=gpu)
    first, second = sorted(chance.sample(range(1, shape.blocks + 1), 2))
    layers = [first, second - first, shape.blocks + 1 - second]
    # A third worker stands in for the head's GPU.
    offloaded = layers if gpu else layers[:-1]
    placement = ["--rpc", ",".join(workers[: len(offloaded)]), "--n-gpu-layers", sum(offloaded)]
    placement += ["--tensor-split", ",".join(map(str, offloaded))]

    devices, _ = fit(llama_cpp_build, path, settings, *placement)

    head = [sum(part) for part in zip(devices["Host"], devices.get("RPC2", (0, 0, 0)), strict=True)]
    theirs = [devices["RPC0"], devices["RPC1"], head]
    claims = split_claims(shape, settings, layers)
    for ours, (weights, cache, compute) in zip(claims, theirs, strict=True):
        assert (ours.kv + ours.recurrent) // MIB == cache, (layers, settings)
        assert ours.weights // MIB >= weights, (layers, settings)
        assert ours.compute // MIB >= compute, (layers, settings)


@pytest.mark.parametrize("name", SERVED)
def test_what_only_the_server_sets(name, llama_cpp_build, tmp_path):
    model, drafter, settings = SERVED[name]
    path, shape = written(tmp_path / "model.gguf", model)
    draft_path, draft = written(tmp_path / "draft.gguf", drafter) if drafter else (None, None)
    with serving(llama_cpp_build, path, settings, draft_path):
        pass
    log = path.with_suffix(".log").read_text()
    main, *drafted = re.split(r"loading draft model|creating MTP draft context", log)

    ours = claim(shape, settings, draft=draft)

    assert_logged(ours.kv, sizes(main, "llama_kv_cache: size"), settings)
    assert_logged(ours.recurrent, sizes(main, "llama_memory_recurrent: size"), settings)
    assert ours.compute >= max(sizes(main, "compute buffer size")) * MIB
    assert bool(ours.draft) == bool(drafted)
    for part in drafted:
        held = sum(sizes(part, "(?:model|KV|RS|output) buffer size"))
        assert ours.draft >= (held + max(sizes(part, "compute buffer size"))) * MIB


@pytest.mark.parametrize(
    ("model", "speculation"), [(GEMMA, ()), (QWEN, ("draft-mtp",))], ids=["sliding", "recurrent"]
)
def test_checkpoints_and_prompt_cache_stay_in_the_claim(
    model, speculation, llama_cpp_build, tmp_path
):
    path, shape = written(tmp_path / "model.gguf", model)
    bare = Settings(512, slots=1, ubatch=32, speculation=speculation, gpu=False)
    settings = replace(bare, checkpoints=2, prompt_cache=64 * MIB)
    with serving(llama_cpp_build, path, settings) as (server, port):
        for token in (300, 301, 302):
            post(port, "/completion", {"prompt": [token] * 110, "n_predict": 1})
        peak = peak_resident(server)
    log = path.with_suffix(".log").read_text()

    one = claim(shape, replace(bare, checkpoints=1)).growth - claim(shape, bare).growth
    assert max(sizes(log, "created context checkpoint.* size")) * MIB <= 1.001 * one
    assert peak <= claim(shape, settings).total


def test_embedding_keeps_logits_for_a_whole_batch(llama_cpp_build, tmp_path):
    model = models.TINY_ENCODER.but({"context_length": 2048}, vocabulary=65536)
    path, shape = written(tmp_path / "model.gguf", model)
    settings = Settings(2048, ubatch=2048, embeddings=True, gpu=False)
    with serving(llama_cpp_build, path, settings) as (server, port):
        post(port, "/embedding", {"content": [300] * 2000})
        peak = peak_resident(server)
    ours = claim(shape, settings)
    assert ours.at_start < peak <= ours.total


def test_a_lazy_table_stays_on_disk(llama_cpp_build, tmp_path):
    rows = {"ple.head_offsets": [4 * 10**6 * n for n in range(16)]}
    rows |= {"ple.head_vocab_sizes": [4 * 10**6] * 16, "embedding_length_per_layer_input": 16}
    model = small(models.QWEN_4_EXP, 4).but(rows | {"expert_shared_feed_forward_length": 256})
    path, shape = written(tmp_path / "model.gguf", model)
    settings = Settings(512, slots=1, ubatch=32, lazy=True, gpu=False)
    with serving(llama_cpp_build, path, settings, more=["--load-mode", "none"]) as (server, port):
        post(port, "/completion", {"prompt": list(range(300, 400)), "n_predict": 1})
        peak = peak_resident(server)
    assert peak <= claim(shape, settings).total < table_bytes(shape)


def test_mtp_with_no_head_dies_with_a_known_cause(llama_cpp_build, tmp_path):
    path, shape = written(tmp_path / "model.gguf", GEMMA)
    words = [*on_this_machine(llama_cpp_build / "llama-server"), "--model", path, "--ctx-size", 512]
    words += ["--spec-type", "draft-mtp", "--host", "127.0.0.1", "--port", 0]
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=60)
    assert done.returncode and not shape.can_draft("draft-mtp")
    assert "name its drafter" in likely_cause(done.stderr)


def written(path, model):
    with write_sparse(path, model).open("rb") as file:
        return path, read_shape([file])


def drawn_settings(seed, shape):
    chance = random.Random(seed)
    drawn = []
    for _ in range(DRAWS):
        flash_attention = chance.random() < 0.7
        key, value = (chance.choice(("f16", chance.choice(CACHE_TYPES))) for _ in "kv")
        value = value if flash_attention else chance.choice(("f16", "bf16", "f32"))
        if KNOWN[shape.architecture].latent_attention:
            key = value
        settings = Settings(
            context=chance.choice((300, 4096, 131072, chance.randrange(1000, 300000))),
            slots=chance.choice((1, 1, 2, 3, 4, 7)),
            ubatch=chance.choice((64, 512, 512, 1120, 2048, 4096)),
            batch=chance.choice((512, 2048, 4096)),
            # llama-fit-params has no --kv-unified.
            unified=False,
            cache_type_k=key,
            cache_type_v=value,
            flash_attention=flash_attention,
            swa_full=chance.random() < 0.2,
        )
        drawn.append(settings)
    return drawn


def flags(path, settings):
    words = ["--model", path, "--ctx-size", settings.context, "--parallel", settings.slots]
    words += ["--ubatch-size", settings.ubatch, "--batch-size", settings.batch, "--threads", 1]
    words += ["--cache-type-k", settings.cache_type_k, "--cache-type-v", settings.cache_type_v]
    words += ["--flash-attn", "on" if settings.flash_attention else "off"]
    # Repacked weights are left out of the report.
    return [*words, "--no-repack", *["--swa-full"] * settings.swa_full]


def fit(build, path, settings, *placement):
    """MiB of weights, cache and compute by device, and the log."""
    words = [*on_this_machine(build / "llama-fit-params"), *flags(path, settings), *placement]
    words += ["--fit-print", "on", "--verbosity", 5]
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, (settings, done.stderr[-2000:])
    rows = map(str.split, done.stdout.splitlines())
    return {name: tuple(map(int, figures)) for name, *figures in rows}, done.stderr


def sizes(log, label):
    return [float(size) for size in re.findall(rf"{label} = +([0-9.]+) MiB", log)]


def assert_logged(ours, logged, settings):
    # The log rounds a 32-bit float to two decimals.
    assert ours / MIB == pytest.approx(sum(logged), abs=0.011, rel=2e-7), settings


@pytest.fixture(scope="module")
def workers(llama_cpp_build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    words = [*on_this_machine(llama_cpp_build / "ggml-rpc-server")]
    with ExitStack() as stack:
        started = [stack.enter_context(listening(words, folder / f"{n}.log")) for n in range(3)]
        yield [f"127.0.0.1:{port}" for _, port in started]


@contextmanager
def serving(build, path, settings, draft=None, more=()):
    words = [
        *on_this_machine(build / "llama-server"),
        *flags(path, settings),
        "--fit",
        "off",
        "--verbosity",
        4,
    ]
    words += ["--no-warmup", "--kv-unified" if settings.unified else "--no-kv-unified"]
    words += ["--cache-ram", settings.prompt_cache // MIB]
    words += ["--ctx-checkpoints", settings.checkpoints, "--spec-draft-n-max", settings.draft_max]
    words += ["--cache-type-k-draft", settings.draft_cache_type_k]
    words += ["--embeddings"] * settings.embeddings + ["--model-draft", draft] * bool(draft)
    words += ["--spec-type", ",".join(settings.speculation)] * bool(settings.speculation)
    words += ["--lazy-mode", "on" if settings.lazy else "off", *more]
    log = path.with_suffix(".log")
    with listening(words, log) as (server, port):
        url = f"http://127.0.0.1:{port}/health"
        wait(server, log, lambda: DIRECT.open(url, timeout=10).close())
        yield server, port


@contextmanager
def listening(words, log):
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    words = [*map(str, words), "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output, subprocess.Popen(words, stdout=output, stderr=output) as process:
        try:
            wait(process, log, lambda: socket.create_connection(("127.0.0.1", port), 10).close())
            yield process, port
        finally:
            # Not a kill: the server writes its log from a queue.
            process.terminate()


def wait(process, log, attempt):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return attempt()
        except OSError:
            time.sleep(0.05)
    return pytest.fail(f"{process.args[0]} did not start:\n{log.read_text()[-2000:]}")


DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(port, route, body):
    DIRECT.open(f"http://127.0.0.1:{port}{route}", json.dumps(body).encode(), timeout=120).close()


def peak_resident(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])
