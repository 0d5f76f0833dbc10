"""`sparkform fit` on a repository of 20 quants, with no fleet and on 16 hosts."""

import os
import sys

import yaml
from harness.results import within
from harness.stage import scratch
from harness.timing import interleave, timed

from sparkform.lab import llama_cpp_archive
from support import gguf_models
from support.hub import Hub, Unhashed

ROUNDS = 3
QUANTS = [f"Q{bits}_K_{size}" for bits in (2, 3, 4, 5, 6) for size in ("S", "M", "L", "XL")]


def measure(rounds):
    with Hub() as hub, scratch() as empty, scratch() as fleet:
        # Most of a header is its vocabulary, which has 262,144 words here.
        model = gguf_models.GEMMA_4_31B.but(tokenizer=True)
        path = gguf_models.write_sparse(fleet / "model.gguf", model)
        files = {f"m-{quant}.gguf": Unhashed(path, f"{n:064}") for n, quant in enumerate(QUANTS)}
        hub.publish("lab/many", files)
        host = {"llama_cpp": {"archive": str(llama_cpp_archive())}}
        host["services"] = {"chat": {"model": "lab/many:Q4_K_M"}}
        (fleet / "inventories").mkdir()
        hosts = {"hosts": {f"spark-{number}": host for number in range(16)}}
        (fleet / "inventories/default.yaml").write_text(yaml.safe_dump(hosts))
        env = os.environ | {"HF_ENDPOINT": hub.url, "XDG_CACHE_HOME": str(fleet / "cache")}

        def seconds(folder, *words):
            return timed(sys.executable, "-m", "sparkform", *words, cwd=folder, env=env).seconds

        seconds(fleet, "lock")
        found = interleave(
            rounds,
            alone=lambda: seconds(empty, "fit", "lab/many"),
            fleet=lambda: seconds(fleet, "fit", "lab/many"),
        )
    return [
        within("`fit`, 20 quants", found["alone"], 5, "{:.1f} s"),
        within("The same on 16 hosts", found["fleet"], 5, "{:.1f} s"),
    ]
