"""A flag with which a container takes memory beside its share is counted, or refused."""

import pytest

from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.spec.scalars import GIB

MODEL = "google/gemma-4-E4B-it"
VLLM, MAX = "engine: vllm", "engine: max"
OTHER = "engine: container, command: 'serve --host {host}'"


def declared(folder, engine, args, memory="40 GiB"):
    return folder.service(f"{engine}, image: i, memory: {memory}, args: '{args}'", model=MODEL)


@pytest.mark.parametrize(
    ("engine", "args", "beside"),
    [
        (VLLM, "--enforce-eager --kv-cache-dtype fp8 --config-format hf -dp 1", 0),
        (VLLM, "--kv-offloading-size 8", 8),
        (VLLM, "--kv_offloading_size=8.5", 8.5),
        (VLLM, "--kv-offloading-s 8", 8),
        (VLLM, "--kv-offloading-size 1 --kv-offloading-size 8", 8),
        (VLLM, "--kv-offloading-size 8 --cpu-offload-gb 2", 10),
        (VLLM, "--swap-space 4", 0),
        (VLLM, "--swap-space 16", 12),
        (VLLM, "--mm-processor-cache-gb 0", 0),
        (VLLM, "--mm-processor-cache-gb 10", 12),
        (VLLM, "--api-server-count 3", 8),
        (VLLM, "--kv-cache-memory-bytes 8G", 0),
        (VLLM, "--kv-cache-memory 40G", 4 + 16e9 / GIB),
        (MAX, f"--max-vision-preprocess-cache-bytes {16 * GIB}", 6),
        (OTHER, "--enable-hierarchical-cache --hicache-size 20", 20),
        ("engine: container, command: 'serve --host {host} --cpu-offload-gb 5'", "-v", 5),
    ],
)
def test_a_flag_adds_to_the_claim(folder, engine, args, beside):
    (member,) = declared(folder, engine, args).nodes()["a"].members
    assert member.claim(STOCK_SPARK.memory).total / GIB == pytest.approx(40 + beside)


@pytest.mark.parametrize(
    ("engine", "args", "words"),
    [
        (VLLM, "--kv-transfer-config {}", "cannot count"),
        (VLLM, "--kv-transfer-config.kv_connector LMCacheConnectorV1", "cannot count"),
        (VLLM, "--num-gpu-blocks-override 900000", "cannot count"),
        (VLLM, "--offload-group-size 8", "cannot count"),
        (VLLM, "--data_parallel_size=2", "cannot count"),
        (VLLM, "--attention-config.hisparse_config.host_pool_gib 8", "cannot count"),
        (VLLM, "--config more.yaml", "write the file's settings in `args`"),
        (VLLM, "--gpu-memory-util 0.9", "set `memory`"),
        (VLLM, "--kv-offloading-size lots", "has no number"),
        (VLLM, "--kv-offloading-size -8", "has no number"),
        (VLLM, "--kv-offloading-size inf", "has no number"),
        (MAX, "--kv-connector local", "cannot count"),
        (MAX, "--device-memory-utilization 0.9", "set `memory`"),
        (OTHER, "--enable-hierarchical-cache", "add `--hicache-size`"),
        (OTHER, "--hicache-size 8 --enable-lmcache", "share one pool"),
        (OTHER, "--kv-cache-memory 9", "set `memory`"),
    ],
)
def test_a_flag_that_cannot_be_counted_is_refused(folder, engine, args, words):
    assert words in str(declared(folder, engine, args).problem())


def test_check_refuses_a_share_that_its_flags_push_past_the_host(folder, sparkform):
    declared(folder, VLLM, "--kv-offloading-size 64", memory=0.6)
    status, _, errors = sparkform("check")
    assert status == 2 and "a share of 0.60 comes to 1.14" in errors
    declared(folder, VLLM, "--kv-offloading-size 4", memory=0.6)
    status, output, _ = sparkform("check")
    assert status == 0 and "`--kv-offloading-size` adds 4.0 GiB to its share" in output
