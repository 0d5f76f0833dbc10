"""A server's memory, at start-up and under load, beside its claim. Sizes are bytes."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from gpu_cases import Case
from gpu_load import Load
from gpu_meter import Meter, gpu_memory_in_use
from gpu_server import serving

from sparkform.agent.system import Failure, Json, format_size

# At this level the log shows buffers, checkpoints and the prompt cache.
TRACE = {"LLAMA_ARG_LOG_VERBOSITY": "4"}


def measure_memory(case: Case, log: Path, keep: Callable[[Json], None]) -> Json:
    """`keep` gets the figures so far before each phase of the load."""
    claim, began = case.claim, time.monotonic()
    found: Json = {
        "command": " ".join(case.argv),
        "claim": claim.parts | {"at_start": claim.at_start, "total": claim.total},
        "peak_after": {},
    }
    log.unlink(missing_ok=True)
    idle = gpu_memory_in_use()
    with (
        serving(case.argv, case.member.port, log, **case.variables, **TRACE) as server,
        Meter(server.process.pid, idle) as meter,
    ):
        load = Load(server, case.settings, case.shape.vocabulary)
        try:
            server.await_health()
            found["at_start"] = meter.peak()
            found["layers_on_gpu"] = _layers_on_gpu(server.log)
            found["chat"] = load.chat()
            for name, phase in load.phases.items():
                keep(found)
                phase()
                found["peak"] = peak = meter.peak()
                found["peak_after"][name] = peak["total"]
                print(
                    f"{name}: {format_size(peak['total'])} of {format_size(claim.total)}",
                    flush=True,
                )
        except Failure as failure:
            return found | {"failed": str(failure), "log": failure.log}
    found["load"] = {
        "seconds": round(time.monotonic() - began),
        "gpu_samples": len(meter.samples),
        "requests": len(load.timings),
        "prompt_tokens": sum(timing["prompt_n"] for timing in load.timings),
        "generated_tokens": sum(timing["predicted_n"] for timing in load.timings),
        "drafted_tokens": sum(timing.get("draft_n", 0) for timing in load.timings),
        "fullest_prompt_cache": _largest(r"cache state: \d+ prompts, ([\d.]+) MiB", server.log),
        "largest_checkpoint": _largest(r"created context checkpoint.*= ([\d.]+) MiB", server.log),
    }
    if not found["chat"]["sound"]:
        found["failed"] = "the chat answer is degenerate"
    if case.member.service.draft and not found["load"]["drafted_tokens"]:
        found["failed"] = "its drafter proposed nothing"
    for moment, limit in (("at_start", claim.at_start), ("peak", claim.total)):
        if (excess := found[moment]["total"] - limit) > 0:
            found["failed"] = f"{moment} is {format_size(excess)} over the claim"
    return found


def _layers_on_gpu(log: str) -> int:
    match = re.search(r"offloaded (\d+)/\1 layers to GPU", log)
    if not match:
        raise Failure("the log does not show every layer on the GPU")
    return int(match[1])


def _largest(pattern: str, log: str) -> int:
    return int(max(map(float, re.findall(pattern, log)), default=0) * 2**20)
