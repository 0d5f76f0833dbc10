"""Fleet folders for tests, and a Hub's worth of full-size models to name in them."""

import hashlib
import os
import subprocess
from textwrap import dedent

from sparkform.agent.paths import AVAILABLE
from sparkform.engines.containers.launch import KEY_FILE
from sparkform.engines.containers.unit import launch_of
from sparkform.engines.sglang import KEY_CONFIG
from sparkform.fleet.prepare import load, nodes_of, pin
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.workloads.services.desired import place, version_of
from sparkform.spec import BadInput
from support import gguf_models as models
from support.hub import Unhashed

GEMMA_COMMIT = "4fa4fdf38bee237b5c9e8a5b4e72cf39404c9dcc"
GEMMA = "ggml-org/gemma-4-31B-it-GGUF"
GPT_OSS = "ggml-org/gpt-oss-120b-GGUF:MXFP4"
QWEN = "Qwen/Qwen3-235B-A22B-GGUF"
TINY = "test/tiny-GGUF"
PAIR = f"hosts: {{b: , a: {{services: {{chat: {{model: {TINY}, workers: b}}}}}}}}"
PAIR += "\nlinks: [{hosts: [a, b]}]"
_QWEN_3_235B = models.transformer("qwen3moe", 94, 4096, 12288, 64, 4, 128, vocabulary=151936).but(
    models.experts(128, 8, 1536), quant="Q4_K", quants={"down_exps": "Q5_K"}
)
_GEMMA_4_E2B = models.gemma_4(35, 1536, 6144, 8, 1, 1, 512)
# Each repository's files. A pair is a model and its number of shards.
_CATALOGUE = {
    GEMMA: {
        "gemma-4-31B-it-Q4_0.gguf": models.GEMMA_4_31B,
        "gemma-4-31B-it-Q8_0.gguf": models.GEMMA_4_31B.but(quant="Q8_0", quants={}),
        "gemma-4-31B-it-BF16.gguf": models.GEMMA_4_31B.but(quant="BF16", quants={}),
        "mtp-gemma-4-31B-it-Q8_0.gguf": models.GEMMA_4_31B_ASSISTANT,
    },
    "ggml-org/gemma-4-26B-A4B-it-GGUF": {"gemma-4-26B-A4B-it-Q4_0.gguf": models.GEMMA_4_26B_A4B},
    "ggml-org/gemma-4-E4B-it-GGUF": {
        "gemma-4-E4B-it-Q4_0.gguf": models.GEMMA_4_E4B.but(quant="Q4_0"),
        "mmproj-gemma-4-E4B-it-Q8_0.gguf": models.PROJECTOR.but(quant="Q8_0"),
    },
    "ggml-org/gemma-4-E2B-it-GGUF": {"gemma-4-E2B-it-Q4_0.gguf": _GEMMA_4_E2B},
    "ggml-org/NVIDIA-Nemotron-3-Nano-30B-A3B-GGUF": {
        "NVIDIA-Nemotron-3-Nano-30B-A3B-Q8_0.gguf": models.NEMOTRON_3_NANO
    },
    "ggml-org/gpt-oss-120b-GGUF": {"gpt-oss-120b-mxfp4.gguf": (models.GPT_OSS_120B, 3)},
    QWEN: {
        "Q4_K_M/Qwen3-235B-A22B-Q4_K_M.gguf": (_QWEN_3_235B, 5),
        "Q8_0/Qwen3-235B-A22B-Q8_0.gguf": (_QWEN_3_235B.but(quant="Q8_0", quants={}), 9),
    },
    TINY: {"tiny-Q8_0.gguf": models.TINY},
    "test/encoder-GGUF": {"encoder-Q8_0.gguf": models.TINY_ENCODER},
}
_SNAPSHOTS = {
    "google/gemma-4-E4B-it": 16,
    "google/gemma-4-26B-A4B-it": 52,
    "google/gemma-4-26B-A4B-it-assistant": 1,
    "google/gemma-4-31B-it": 63,
    "google/gemma-4-31B-it-assistant": 1,
    "nvidia/Qwen3-8B-FP8": 9,
    "openai/gpt-oss-20b": 14,
    "Qwen/Qwen3-235B-A22B-GPTQ-Int4": 125,
}


def publish_catalogue(hub, folder):
    """Real headers over holes. They can be pinned and budgeted, but not downloaded."""
    for repo, entries in _CATALOGUE.items():
        files = {}
        for name, entry in entries.items():
            model, shards = entry if isinstance(entry, tuple) else (entry, 1)
            (folder / name).parent.mkdir(exist_ok=True)
            for path in models.write_shards(folder / name, model, shards):
                files[str(path.relative_to(folder))] = _unhashed(path)
        hub.publish(repo, files, commit=GEMMA_COMMIT if repo == GEMMA else None)
    for repo, gigabytes in _SNAPSHOTS.items():
        weights = folder / f"model-{gigabytes}.safetensors"
        weights.touch()
        os.truncate(weights, gigabytes * 10**9)
        hub.publish(repo, {"model.safetensors": _unhashed(weights), "config.json": b"{}"})


def publish_models(hub, repo, folder, files):
    """Each value is bytes, the size of a hole, or a model, which is a header over one."""
    published = {}
    for name, content in files.items():
        path = folder / repo / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, models.Model):
            content = _unhashed(models.write_sparse(path, content))
        elif isinstance(content, int):
            path.touch()
            os.truncate(path, content)
            content = _unhashed(path)
        published[name] = content
    return hub.publish(repo, published)


def _unhashed(path):
    return Unhashed(path, hashlib.sha256(path.name.encode()).hexdigest())


def stock_version(member, profile=STOCK_SPARK):
    return version_of(member, place(member, profile))


def command_of(member):
    """What runs in its container."""
    return member.engine.command(member.service, launch_of(place(member, STOCK_SPARK)))


def as_started(command, scratch, key="", available=None):
    """Run a command's steps in a real shell, and give the arguments that they leave."""
    (scratch / "key").write_text(f"{key}\n")
    moves = {KEY_FILE: str(scratch / "key"), KEY_CONFIG: str(scratch / "key.yaml")}
    script = "; ".join([*command.steps, """printf '%s\\0' "$@" """])
    for inside, outside in moves.items():
        script = script.replace(inside, outside)
    argv = ["sh", "-eac", script, "sh", *(moves.get(word, word) for word in command.argv)]
    env = {AVAILABLE: str(available)} if available else {}
    return subprocess.check_output(argv, env=env, text=True).split("\0")[:-1]


class FleetFolder:
    def __init__(self, path):
        self.path = path
        self.inventory = path / "inventories/default.yaml"
        self.lock_file = path / "inventories/default.lock"

    def write(self, inventory, **groups):
        """Each keyword is a file of group_data/."""
        files = {self.path / f"group_data/{name}.yaml": text for name, text in groups.items()}
        for path, text in (files | {self.inventory: inventory}).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(
                text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode()
            )
        return self

    def host(self, keys):
        """One host, `a`, with these keys in flow style."""
        return self.write(f"hosts:\n  a: {{{keys}}}\n")

    def service(self, keys="", *, model=TINY, host=""):
        """One host, `a`, with one service, `chat`."""
        service = ", ".join(filter(None, [f"model: {model}", keys]))
        return self.host(f"services: {{chat: {{{service}}}}}, {host}")

    def load(self):
        return load(self.inventory)

    def pin(self, **options):
        return pin(self.load(), **options)

    def nodes(self):
        fleet = self.load()
        return {node.name: node for node in nodes_of(fleet, pin(fleet))}

    def problems(self, **options):
        """What loading and pinning refuse."""
        try:
            self.pin(**options)
        except BadInput as error:
            return error.problems
        return []

    def problem(self, **options):
        (only,) = self.problems(**options)
        return only
