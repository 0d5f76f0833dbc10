"""Tokens a second of the rendered command, beside the playbook's on the same build."""

import random
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from gpu_cases import Case
from gpu_server import FIRST_WORD, serving

from sparkform.onhost.system import Json

PLAYBOOK = "--n-gpu-layers", "99", "--ctx-size", "8192", "--threads", "8"
SHORT, LONG, ANSWER_TOKENS, REPEATS = 512, 6144, 128, 4
RATES = {"prompt": "prompt_per_second", "generation": "predicted_per_second"}
LEAST_RATIO = 0.98


def compare_speed(case: Case, log: Path) -> Json:
    model, port = str(case.model), str(case.member.port)
    commands = {
        "rendered": case.argv,
        "playbook": [case.argv[0], "--model", model, "--port", port, *PLAYBOOK],
    }
    log.unlink(missing_ok=True)
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    # There and back, so that a GPU that warms up favours neither.
    for name in (*commands, *reversed(commands)):
        for work, rate in rates(case, commands[name], log):
            samples[work][name].append(rate)
    found: Json = {work: _compared(**both) for work, both in samples.items()}
    if slower := [work for work, row in found.items() if row["ratio"] < LEAST_RATIO]:
        return found | {"failed": f"slower than the playbook: {'; '.join(slower)}"}
    if found[f"prompt, {LONG} tokens"]["ratio"] <= 1:
        return found | {"failed": "no faster than the playbook on a long prompt"}
    return found


def rates(case: Case, argv: list[str], log: Path) -> Iterator[tuple[str, float]]:
    """Every server gets the same prompts, and none twice, so that no cache answers for it."""
    chance, words = random.Random(0), range(FIRST_WORD, case.shape.vocabulary)
    with serving(argv, case.member.port, log) as server:
        server.await_health()
        for length in (SHORT, LONG):
            prompts = [chance.choices(words, k=length) for _ in range(1 + REPEATS)]
            _warm_up, *timings = (server.complete(p, ANSWER_TOKENS)["timings"] for p in prompts)
            for phase, key in RATES.items():
                yield from ((f"{phase}, {length} tokens", timing[key]) for timing in timings)


def _compared(rendered: list[float], playbook: list[float]) -> Json:
    ratio = statistics.median(rendered) / statistics.median(playbook)
    return {"rendered": _spread(rendered), "playbook": _spread(playbook), "ratio": round(ratio, 3)}


def _spread(rates: list[float]) -> Json:
    found = {"median": statistics.median(rates), "least": min(rates), "most": max(rates)}
    return {name: round(rate, 1) for name, rate in found.items()}
