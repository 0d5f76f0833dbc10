"""A team's later turns with the rendered command, beside other ways to run the same server."""

import json
import os
import statistics
import time
from pathlib import Path

from gpu_cases import Case
from gpu_meter import Meter, gpu_memory_in_use
from gpu_server import serving

from sparkform.agent.system import Json, format_size
from support.conversations import Team, Turn, reread

# People, and the tokens of each one's first request, of which the system prompt is a part.
TEAMS = (6, 12_000), (4, 30_000)
SYSTEM, QUESTION = 3000, 400
MOST_RATIO = 0.5
_SIX = "--parallel 6 --ctx-size 196608 --ctx-checkpoints 4 --cache-ram 32768"
_FOUR = f"{_SIX} --parallel 4 --ctx-size 131072"
# Each follows the rendered command, and so overrides it.
ARRANGEMENTS = {
    "a slot each": f"{_SIX} --no-cache-idle-slots",
    "one pool": f"{_SIX} --no-cache-idle-slots --kv-unified --kv-unified-per-slot 32768",
    "idle slots copied": f"{_SIX} --cache-idle-slots",
    "the default similarity": f"{_SIX} --no-cache-idle-slots --slot-prompt-similarity 0.1",
    "no checkpoints": f"{_SIX} --no-cache-idle-slots --ctx-checkpoints 0",
    "four slots": f"{_FOUR} --no-cache-idle-slots",
    "four slots, copied": f"{_FOUR} --cache-idle-slots --slot-prompt-similarity 0.1",
}


def compare_teams(case: Case, log: Path) -> Json:
    """llama-server's defaults get the same context, and a fresh server takes each team."""
    defaults = [case.argv[0], "--model", str(case.model), "--port", str(case.member.port)]
    defaults += ["--ctx-size", str(case.settings.longest)]
    found: Json = {"command": " ".join(case.argv), "claim": case.claim.total}
    for people, length in TEAMS:
        ours = _converse(case, case.argv, case.variables, log, people, length)
        theirs = _converse(case, defaults, {}, log, people, length)
        # A failed request has no time to compare.
        answered = [k for k in ("in turns", "at once") if not theirs[k]["failed"]]
        ratios = {k: round(ours[k]["seconds"] / theirs[k]["seconds"], 2) for k in answered}
        found[f"{people} of {length}"] = {"rendered": ours, "defaults": theirs, "ratios": ratios}
        if ours["failed requests"]:
            found["failed"] = f"{ours['failed requests']} requests failed"
        elif (excess := ours["peak"]["total"] - case.claim.total) > 0:
            found["failed"] = f"the peak is {format_size(excess)} over the claim"
        elif max(ratios.values(), default=1) > MOST_RATIO:
            found["failed"] = "a later turn takes over half the time that the defaults take"
    return found


def compare_arrangements(case: Case, log: Path) -> Json:
    return {
        name: _converse(
            case, [*case.argv, *flags.split()], case.variables, log, *TEAMS[0], rounds=2
        )
        for name, flags in ARRANGEMENTS.items()
    }


def compare_loads(case: Case, log: Path) -> Json:
    """Seconds until it is healthy, with the model dropped from the page cache."""
    found: Json = {"none": [], "dio": []}
    for mode in ("none", "dio", "dio", "none"):
        with case.model.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        argv, idle, began = [*case.argv, "--load-mode", mode], gpu_memory_in_use(), time.monotonic()
        with (
            serving(argv, case.member.port, log, **case.variables) as server,
            Meter(server.process.pid, idle) as meter,
        ):
            server.await_health()
            found[mode].append({"seconds": round(time.monotonic() - began, 1), **meter.peak()})
            print(mode, found[mode][-1], flush=True)
    return found


def _converse(
    case: Case,
    argv: list[str],
    variables: dict[str, str],
    log: Path,
    people: int,
    length: int,
    rounds: int = 1,
) -> Json:
    idle, everyone = gpu_memory_in_use(), range(people)
    with (
        serving(argv, case.member.port, log, **variables) as server,
        Meter(server.process.pid, idle) as meter,
    ):
        server.await_health()
        team = Team(server.port, case.shape.vocabulary, SYSTEM)
        turns = {
            "first": team.in_turns(everyone, length - SYSTEM),
            "in turns": team.in_turns([*everyone] * rounds, QUESTION),
            "at once": [t for _ in range(rounds) for t in team.at_once(everyone, QUESTION)],
        }
        found: Json = {name: _summary(some) for name, some in turns.items()}
        failed = sum(phase["failed"] for phase in found.values())
        found |= {"failed requests": failed, "peak": meter.peak()}
    print(*argv[-8:], json.dumps(found), flush=True)
    return found


def _summary(turns: list[Turn]) -> Json:
    rates = [turn.reply["timings"]["predicted_per_second"] for turn in turns if turn.reply]
    return {
        "seconds": round(statistics.mean(turn.seconds for turn in turns), 2),
        "failed": sum(turn.reply is None for turn in turns),
        "reread": round(reread(turns), 2),
        "generation": round(statistics.median(rates or [0]), 1),
    }
