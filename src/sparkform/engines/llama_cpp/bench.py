"""The community's standard llama-bench sweep, and the speeds that owners have published."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from sparkform.engines.base import Published
from sparkform.engines.llama_cpp import memory
from sparkform.engines.llama_cpp.settings import Settings
from sparkform.engines.llama_cpp.sizing import settings_for, shapes
from sparkform.lock.pins import Lock
from sparkform.spec import Service

PROMPT, GENERATED, UBATCH = 2048, 32, 2048
_LOGIT_BYTES = 4
_GPT_OSS_SWEEP = {
    0: (2444, 58.7),
    4096: (2310, 55.7),
    8192: (2217, 52.9),
    16384: (1956, 49.5),
    32768: (1567, 42.8),
}
PUBLISHED = (
    Published("gpt-oss-120b mxfp4", 2438, 57.8, sweep=_GPT_OSS_SWEEP),
    Published("gpt-oss-20b mxfp4", 4506, 83.4),
    Published("qwen3-coder-30b-a3b q8-0", 2987, 61.1),
    Published("qwen2.5-coder-7b q8-0", 2250, 29.4),
    Published("gemma-3-4b q4-0", 5949, 81.1),
    Published("gemma-4-31b q4-k-m", None, 11),
)


@dataclass(frozen=True)
class LlamaBench:
    service: Service
    lock: Lock
    gpu: bool
    layers: Sequence[int]

    @property
    def _is_lazy(self) -> bool:
        return settings_for(self.service, shapes(self.service, self.lock), self.gpu).lazy

    def objection(self, depth: int) -> str | None:
        if not (shape := shapes(self.service, self.lock).get("model")):
            # Twice the depth, for the copy of the cache that llama-bench keeps.
            fits = 2 * depth + PROMPT <= settings_for(self.service, {}, True).context
            return None if fits else "the model cannot be measured, and its `context` is too short"
        if shape.trained_context and depth + PROMPT > shape.trained_context and depth:
            return f"the model was trained for {shape.trained_context} tokens"
        return None

    def needs(self, depth: int) -> list[int] | None:
        if not (shape := shapes(self.service, self.lock).get("model")):
            return None
        settings = Settings(
            depth + PROMPT, slots=1, ubatch=UBATCH, lazy=self._is_lazy, gpu=self.gpu
        )
        claims = memory.split_claims(shape, settings, self.layers or (shape.blocks + 1,))
        # Unlike the server, it sets aside logits for a whole micro-batch.
        needs = [claim.total + shape.vocabulary * UBATCH * _LOGIT_BYTES for claim in claims]
        # The head keeps a copy of every host's cache, and holds two while that copy grows.
        needs[-1] += 2 * sum(claim.kv + claim.recurrent for claim in claims) if depth else 0
        return needs

    def argv(self, usage: str, depths: Sequence[int], workers: Sequence[str]) -> list[str]:
        argv: list[object] = ["-p", PROMPT, "-n", GENERATED, "-ub", UBATCH, "-fa", 1]
        argv += ["-d", ",".join(map(str, depths)), "-o", "jsonl", "--progress"]
        argv += ["--load-mode", "none"] if "--load-mode" in usage else ["--mmap", 0]
        argv += ["--lazy-mode", "on"] if self._is_lazy else []
        devices = [f"RPC{index}" for index in range(len(workers))] + (["CUDA0"] if self.gpu else [])
        counts = self.layers[: len(devices)]
        # RPC devices must exist before they are named. Here `/` joins, and a comma would multiply.
        argv += ["--rpc", ",".join(workers), "-ts", "/".join(map(str, counts))] if workers else []
        argv += ["--device", "/".join(devices) or "none"] if "--device" in usage else []
        argv += ["-ngl", 999 if self.gpu else sum(counts)]
        threads = [n for flag, n in pairwise(self.service.args) if flag in ("-t", "--threads")]
        argv += ["-t", threads[-1]] if threads and threads[-1].isdecimal() else []
        return list(map(str, argv))
