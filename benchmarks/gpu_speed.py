"""Tokens a second of the rendered command, beside the playbook's on the same build."""

import random
import statistics
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from gpu_cases import Case
from gpu_meter import gpu_memory_free
from gpu_server import Server, serving

from sparkform.agent.system import Failure, Json, format_size
from support.conversations import FIRST_WORD

PLAYBOOK = "--n-gpu-layers", "99", "--ctx-size", "8192", "--threads", "8"
SHORT, LONG, ANSWER_TOKENS, ROUNDS = 512, 6144, 64, 24
# Without this many ratios at each end, the rest span the true median in 97 runs of 100.
OUTLIERS = 6
RATES = {"prompt": "prompt_per_second", "generation": "predicted_per_second"}
LEAST_RATIO = 0.98

# By the work, then by the command: tokens a second in each round.
Rates = dict[str, dict[str, list[float]]]


class Command(NamedTuple):
    argv: list[str]
    variables: dict[str, str]


def compare_speed(case: Case, log: Path) -> Json:
    playbook = [case.argv[0], "--model", str(case.model), "--port", "0", *PLAYBOOK]
    commands = {"rendered": Command(case.argv, case.variables), "playbook": Command(playbook, {})}
    rates = race(case, commands, log)
    found: Json = {work: _compared(**both) for work, both in rates.items()}
    if slower := [work for work, row in found.items() if row["ratio"] < LEAST_RATIO]:
        return found | {"failed": f"slower than the playbook: {'; '.join(slower)}"}
    if found[f"prompt, {LONG} tokens"]["ratio"] <= 1:
        return found | {"failed": "no faster than the playbook on a long prompt"}
    return found


def race(case: Case, commands: dict[str, Command], log: Path) -> Rates:
    """All stay loaded and take turns: from minute to minute a machine drifts by more than 2%."""
    needed, free = len(commands) * case.claim.at_start, gpu_memory_free()
    if needed > free:
        sizes = f"{format_size(needed)} together, and {format_size(free)} is free"
        raise Failure(f"the servers need {sizes}: --blocks")
    with ExitStack() as running:
        servers = {}
        for port, (name, (argv, variables)) in enumerate(commands.items(), case.member.port):
            own_log = log.with_stem(f"{log.stem}-{name}")
            own_log.unlink(missing_ok=True)
            started = serving(_on_port(argv, port), port, own_log, **variables)
            servers[name] = running.enter_context(started)
        for server in servers.values():
            server.await_health()
        return _take_turns(servers, range(FIRST_WORD, case.shape.vocabulary))


def _on_port(argv: list[str], port: int) -> list[str]:
    value = argv.index("--port") + 1
    return [*argv[:value], str(port), *argv[value + 1 :]]


def _take_turns(servers: dict[str, Server], words: range) -> Rates:
    """Every server gets the same prompts, and none twice, so that no cache answers for it."""
    chance, order = random.Random(0), list(servers)
    rates: Rates = defaultdict(lambda: defaultdict(list))
    for length in (SHORT, LONG):
        warm_up, *prompts = (chance.choices(words, k=length) for _ in range(1 + ROUNDS))
        for server in servers.values():
            server.complete(warm_up, ANSWER_TOKENS)
        for prompt in prompts:
            for name in order:
                timings = servers[name].complete(prompt, ANSWER_TOKENS)["timings"]
                for phase, key in RATES.items():
                    rates[f"{phase}, {length} tokens"][name].append(timings[key])
            order.reverse()
    return rates


def _compared(rendered: list[float], playbook: list[float]) -> Json:
    ratios = sorted(ours / theirs for ours, theirs in zip(rendered, playbook, strict=True))
    return {
        "rendered": round(statistics.median(rendered), 1),
        "playbook": round(statistics.median(playbook), 1),
        "ratio": round(statistics.median(ratios), 3),
        "interval": [round(ratios[OUTLIERS], 3), round(ratios[-1 - OUTLIERS], 3)],
    }
