"""Build llama.cpp and serve full-size models on this machine's GPU, as a deploy would.

    python benchmarks/gpu.py results/

It needs an NVIDIA GPU, CUDA 13 and CMake, but neither root nor systemd. With `--archive` it needs
no network. It exits with 1 if a step fails or a server outgrows its claim. See docs/project/gpu.md.
"""

import argparse
import json
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from gpu_builds import Builder, this_machine
from gpu_cases import CASES, Case, declare
from gpu_memory import measure_memory
from gpu_speed import compare_speed
from gpu_team import compare_arrangements, compare_loads, compare_teams

from sparkform.agent.system import Failure, Json, write_file
from sparkform.lab import llama_cpp_archive
from sparkform.resources.machine.platform.desired import STOCK_SPARK

# These need idle cores, and run for the cases that have the default settings.
TIMED = {
    "team": compare_teams,
    "speed": compare_speed,
    "arrangements": compare_arrangements,
    "load": compare_loads,
}
STEPS = "spark-build", "memory", *TIMED


class Results:
    """Saved after every step, so that a run which is cut short keeps what it had found."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._began = path, threading.Lock(), time.monotonic()
        self.steps: dict[str, Json] = {}

    def record(self, name: str, step: Callable[[], Json]) -> bool:
        self._say(f"{name}: started")
        try:
            found = step()
        except Failure as failure:
            found = {"failed": str(failure), "log": failure.log}
        except Exception as error:
            found = {"failed": repr(error), "log": traceback.format_exc()}
        self._save(name, found)
        self._say(f"{name}: {json.dumps(found)}")
        return "failed" not in found

    def keep_unfinished(self, name: str, found: Json) -> None:
        self._save(name, found | {"failed": "cut short"})

    def _save(self, name: str, found: Json) -> None:
        with self._lock:
            self.steps[name] = found
            write_file(self._path, json.dumps(self.steps, indent=2) + "\n")

    def _say(self, text: str) -> None:
        print(f"[{time.monotonic() - self._began:4.0f} s] {text}", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="a folder for results.json and the servers' logs")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("build/gpu"),
        help="a folder for builds and models, which a later run reuses (default: %(default)s)",
    )
    parser.add_argument("--archive", type=Path, help="llama.cpp's source (default: the lab's)")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--steps", nargs="*", choices=STEPS, default=STEPS)
    parser.add_argument("--blocks", type=int, help="cut the models down, for a smaller GPU")
    return parser.parse_args()


def run_steps(arguments: argparse.Namespace, results: Results) -> None:
    work, profile = arguments.work.resolve(), this_machine()
    archive = (arguments.archive or llama_cpp_archive()).resolve()
    results.record("machine", lambda: {"gpu": asdict(profile.gpu), "cuda": asdict(profile.cuda)})
    builder = Builder(work, archive)
    spark = replace(profile, gpu=STOCK_SPARK.gpu)

    # Compiling takes longest, so models are written and memory is measured meanwhile.
    with ThreadPoolExecutor(1) as compiler:
        built = compiler.submit(results.record, "own build", partial(builder.make, profile))
        if "spark-build" in arguments.steps and spark != profile:
            compiler.submit(results.record, "Spark build", partial(builder.make, spark))
        folder = builder.folder(profile)
        cases = {
            name: Case(declare(name, work, archive, arguments.blocks), profile, folder)
            for name in arguments.cases
        }
        if not built.result():
            return
        for name, case in cases.items():
            if "memory" in arguments.steps:
                step, log = f"memory of {name}", arguments.out / f"{name}.log"
                keep = partial(results.keep_unfinished, step)
                results.record(step, partial(measure_memory, case, log, keep))

    for name, case in cases.items():
        for step, compare in TIMED.items():
            if step in arguments.steps and not CASES[name].settings:
                log = arguments.out / f"{name}-{step}.log"
                results.record(f"{step} of {name}", partial(compare, case, log))


def main() -> int:
    arguments = parse_arguments()
    results = Results(arguments.out / "results.json")
    try:
        run_steps(arguments, results)
    except (Failure, OSError) as error:
        print(error, getattr(error, "log", ""), sep="\n", file=sys.stderr)
        return 1
    for name, found in results.steps.items():
        print(f"{name}: {found.get('failed', 'ok')}")
    return int(any("failed" in found for found in results.steps.values()))


if __name__ == "__main__":
    sys.exit(main())
