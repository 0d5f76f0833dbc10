"""ServerCommand lines follow each build's own dialect."""

import pytest

from sparkform.engines.llama_cpp.argv import (
    ServerSetup,
    check_against_build,
    server_argv,
    worker_argv,
)
from sparkform.lock.shape import Shape
from sparkform.spec import Service
from sparkform.spec.problems import Invalid
from sparkform.spec.sizes import Sizes

OLD = {"--batch-size": "N", "--flash-attn": "", "--no-mmap": "", "--jinja": "", "--temp": "N"}
MIDDLE = OLD | {"--flash-attn": "[on|off|auto]", "--kv-unified": "", "--swa-checkpoints": "N"}
NEW = {flag: hint for flag, hint in MIDDLE.items() if flag != "--no-mmap"} | {
    "--cache-ram": "N",
    "--ctx-checkpoints": "N",
    "--fit": "[on|off]",
    "--load-mode": "MODE",
    "--spec-type": "none,draft-simple",
}
PINNED = NEW | dict.fromkeys(
    [
        "--no-kv-unified",
        "--kv-unified-per-slot",
        "--slot-prompt-similarity",
        "--checkpoint-min-step",
        "--no-cache-idle-slots",
    ],
    "",
)
START = "server --model m --alias chat --host 127.0.0.1 --port 30000 --ctx-size 8192 --parallel 1"
END = "--device CUDA0 --n-gpu-layers 999 --jinja --metrics"
ENCODER = {"model": Shape(architecture="bert", hyperparameters={"context_length": 512})}


def command(keys=None, known=NEW, sizes=None, **launch):
    launch = {"gpu": True, "paths": {"model": "m"}, "shapes": {}} | launch
    service = Service(model="o/m", **keys or {}).with_sizes(sizes)
    return " ".join(server_argv(service, ServerSetup("server", known, "chat", **launch)))


@pytest.mark.parametrize(
    ("known", "words"),
    [
        (OLD, "--flash-attn --no-mmap"),
        (MIDDLE, "--kv-unified --flash-attn on --swa-checkpoints 2 --no-mmap"),
        (
            NEW,
            "--kv-unified --flash-attn on --cache-ram 0 --ctx-checkpoints 2 --fit off "
            "--load-mode none",
        ),
    ],
)
def test_each_dialect(known, words):
    assert command(known=known) == f"{START} --ubatch-size 2048 --batch-size 2048 {words} {END}"


def test_a_build_that_does_not_exist_yet_is_taken_to_be_new():
    assert command(known=None) == command(known=PINNED)


@pytest.mark.parametrize(
    ("keys", "launch", "present", "absent"),
    [
        ({}, {"gpu": False}, "--device none --n-gpu-layers 0", "CUDA"),
        ({"listen": "lan"}, {"key_file": "k"}, "0.0.0.0 --port 30000 --api-key-file k", "127."),
        ({"kv_cache_type": "q8_0"}, {}, "--cache-type-k q8_0 --cache-type-v q8_0", "f16"),
        ({"args": "-cram 64"}, {}, "--metrics -cram 64", "--cache-ram"),
        ({"env": {"LLAMA_ARG_FLASH_ATTN": "off"}}, {}, "--kv-unified", "--flash-attn"),
        ({"args": "--no-jinja"}, {}, "--no-jinja", " --jinja"),
        ({"args": "-ngl 99"}, {}, "-ngl 99", "--n-gpu-layers"),
        ({"task": "rerank"}, {}, "--reranking", "--jinja"),
        ({"task": "embed"}, {"shapes": ENCODER}, "--embeddings --pooling mean", "--jinja"),
        ({"task": "embed"}, {"shapes": ENCODER}, "--ubatch-size 512 --batch-size 512", "2048"),
        ({"task": "embed", "args": "--pooling cls"}, {"shapes": ENCODER}, "--pooling cls", "mean"),
        ({}, {"paths": {"model": "m", "mmproj": "p"}}, "--mmproj p", "--mmproj-device"),
        ({}, {"paths": {"model": "m", "draft": "d"}}, "--spec-type draft-simple", "--rpc"),
        (
            {},
            {"workers": ["b:1", "c:2"], "layers": [3, 4, 5]},
            "--rpc b:1,c:2 --device RPC0,RPC1,CUDA0 --n-gpu-layers 999 --tensor-split 3,4,5",
            "--fit on",
        ),
        (
            {},
            {"workers": ["b:1"], "layers": [3, 5], "gpu": False},
            "--device RPC0 --n-gpu-layers 3 --tensor-split 3 ",
            "CUDA",
        ),
    ],
)
def test_each_setting(keys, launch, present, absent):
    assert present in command(keys, **launch)
    assert absent not in command(keys, **launch)


@pytest.mark.parametrize(
    ("keys", "known", "words"),
    [
        ({}, PINNED, ["--ctx-size 3072 --parallel 3", "--no-kv-unified", "--no-cache-idle-slots"]),
        ({"args": "-kvu"}, PINNED, ["--ctx-size 3072 --parallel 3", "-per-slot 1024"]),
        ({"args": "-kvu"}, NEW, ["--ctx-size 1024 --parallel 1"]),
        ({"task": "embed"}, PINNED, ["--parallel 3", " --kv-unified ", "-per-slot 1024"]),
    ],
)
def test_every_slot_has_a_whole_context(keys, known, words):
    found = command(keys, known, Sizes(1000, 3, 0, 2))
    assert [one for one in words if one not in found] == []


def test_a_worker_names_its_device_and_keeps_a_cache():
    expected = "rpc --host 10.0.0.2 --port 50052 --device CUDA0 --cache"
    assert worker_argv("rpc", "10.0.0.2", 50052, gpu=True) == expected.split()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"args": "--tmep 1"}, "did you mean `--temp`"),
        ({"args": "--temp --a-value --no-mmap"}, "already loads without mmap"),
        ({"workers": "b"}, "has no `--rpc`"),
    ],
)
def test_a_flag_that_the_build_lacks_is_refused(keys, words):
    with pytest.raises(Invalid, match=words):
        check_against_build(Service(model="o/m", **keys), NEW)
