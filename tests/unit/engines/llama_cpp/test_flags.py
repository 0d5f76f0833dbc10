"""A flag in `args` or `env` is counted, or refused with what to write in its place."""

import pytest

from sparkform.engines import likely_cause
from sparkform.engines.llama_cpp import flags
from sparkform.engines.llama_cpp.refused_flags import KEY_OF
from sparkform.fleet.budget import budget_of
from sparkform.spec import Host, Service
from sparkform.spec.scalars import GIB, MIB
from support.fleets import GEMMA


def service(**keys):
    return Service(model="o/m", **keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"args": "-c 4096"}, "set `context`"),
        ({"args": "--ctx_size=4096"}, "set `context`"),
        ({"env": {"LLAMA_ARG_CTX_SIZE": "1"}}, "set `context`"),
        ({"args": "--fit on"}, "set `context`"),
        ({"args": "-np 2"}, "set `slots`"),
        ({"args": "--host 0.0.0.0"}, "set `listen`"),
        ({"args": "-ctk q8_0"}, "set `kv_cache_type`"),
        ({"args": "--gpt-oss-20b-default"}, "set `model`"),
        ({"env": {"CUDA_VISIBLE_DEVICES": ""}}, "set `accelerator`"),
        ({"args": "--temp=0.7"}, "write [--temp, VALUE]"),
        ({"args": ["--temp 0.7"]}, "write [--temp, VALUE]"),
        ({"args": "--cache-ram -1"}, "needs a limit"),
        ({"args": "--cache-ram"}, "needs a limit"),
        ({"env": {"LLAMA_ARG_CACHE_RAM": {"file": "100"}}}, "needs a limit"),
        ({"args": "-fa auto"}, "`on` or `off`"),
        ({"args": "-fa off", "kv_cache_type": "q8_0"}, "needs flash attention"),
        ({"args": "-ngl 20"}, "set `memory`"),
        ({"args": "--lora a.gguf"}, "set `memory`"),
        ({"args": "--load-mode mlock"}, "set `memory`"),
        ({"args": "--moe-cache-mib 4096"}, "set `memory`"),
        ({"args": "-mmdev none"}, "set `memory`"),
        ({"env": {"MTMD_BACKEND_DEVICE": "CPU"}}, "set `memory`"),
        ({"env": {"LLAMA_ARG_NO_MMPROJ_OFFLOAD": "1"}}, "set `memory`"),
        ({"env": {"GGML_CUDA_CUBLAS_COMPUTE_TYPE": "F32"}}, "set `memory`"),
        ({"env": {"XDG_CONFIG_HOME": "/srv/settings"}}, "set `memory`"),
        ({"args": "--lazy-mode yes"}, "`on`, `auto` or `off`"),
        ({"args": "-ngl 99", "workers": "b"}, "set `split`"),
        ({"args": "--api-prefix /x"}, "health probe"),
        ({"env": {"GGML_CUDA_ENABLE_UNIFIED_MEMORY": "1"}}, "already unified"),
    ],
)
def test_refused(keys, words):
    (objection,) = flags.objections(service(**keys))
    assert words in str(objection)


@pytest.mark.parametrize(
    ("keys", "settings"),
    [
        ({"args": "--temp 0.7 --reasoning-budget -1 -ngl 999"}, {}),
        ({"env": {"PORT": "1", "MODEL": "x"}}, {}),
        ({"args": "--lora a.gguf", "memory": "9 GB"}, {}),
        ({"args": "--cache-ram 512"}, {"prompt_cache": 512 * MIB}),
        ({"args": "-cram 1", "env": {"LLAMA_ARG_CACHE_RAM": "2"}}, {"prompt_cache": MIB}),
        ({"args": "--swa_full -b 64"}, {"swa_full": True, "batch": 64}),
        ({"args": "-no-kvu -fa off"}, {"unified": False, "flash_attention": False}),
        (
            {"env": {"LLAMA_ARG_NO_KV_UNIFIED": "0", "LLAMA_ARG_KV_UNIFIED": "1"}},
            {"unified": False},
        ),
        ({"args": "-lzm auto -mmdev CUDA0"}, {"lazy": False}),
        ({"args": "--spec-ngram-mod-n-max 99 --spec-ngram-map-k-size-m 8"}, {"ngram_max": 99}),
        ({"args": "--spec-type a,b --spec-type c"}, {"speculation": ("a", "b", "c")}),
    ],
)
def test_accepted_and_counted(keys, settings):
    assert list(flags.objections(service(**keys))) == []
    assert flags.counted(service(**keys)) == settings


def test_each_key_that_a_refusal_names_exists():
    assert set(KEY_OF.values()) <= {*Service.model_fields, *Host.model_fields}


@pytest.mark.parametrize(
    ("args", "more"),
    [
        ("--cache-ram 8192", 4 * GIB),
        ("--ctx-checkpoints 3", 800 * MIB),
        # Each drafted token of each slot returns its logits and its embedding.
        ("--spec-default", 64 * 4 * (262144 + 5376)),
        ("--spec-type ngram-mod --spec-ngram-mod-n-max 400", 400 * 4 * (262144 + 5376)),
        ("--temp 1", 0),
    ],
)
def test_a_counted_flag_moves_the_claim(folder, args, more):
    def claim(keys):
        node = folder.service(keys, model=f"{GEMMA}:Q4_0").nodes()["a"]
        return budget_of(node.unsized).claims["chat"]

    assert claim(f"args: {args}").total - claim("").total == pytest.approx(more, rel=0.001)


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (
            "error: Instruction 'mma with block scale' not supported on .target 'sm_121'",
            "121a-real",
        ),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_121'", "CUDA 13"),
        ("Could NOT find CURL (missing: CURL_LIBRARY)", "libcurl4-openssl-dev"),
        ("No CMAKE_CUDA_COMPILER could be found.", "toolkit is incomplete"),
        ("c++: fatal error: Killed signal terminated program cc1plus", "compiler ran out"),
        ("fatal: write error: No space left on device", "prune"),
        ("fatal: unable to access: Could not resolve host: github.com", "download: controller"),
        ("version `GLIBC_2.38' not found", "another system"),
        ("error loading model: unknown model architecture: 'gemma4'", "older than the model"),
        ('error while handling argument "--device": invalid device: CUDA0', "cannot use the GPU"),
        ("error: invalid argument: --colour", "`args` or `env`"),
        ("cudaMalloc failed: out of memory\nerror loading model", "memory ran out"),
        ("gguf_init_from_file: failed to open GGUF file (Permission denied)", "let others read"),
        ("gguf_init_from_file: invalid magic characters", "damaged"),
        ("V cache quantization requires flash_attn\nerror loading model", "flash attention"),
        ("load_model: failed to create MTP context", "name its drafter"),
        ("couldn't bind HTTP server socket", "took the port"),
    ],
)
def test_a_known_failure_is_explained(log, words):
    assert words in likely_cause(log)


def test_an_unknown_failure_is_not_guessed_at():
    assert likely_cause("main: server is listening\nSegmentation fault") is None
