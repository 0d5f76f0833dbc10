"""Runs before a unit's program starts, at boot too: waits for all that the program needs."""

import argparse
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sparkform.agent.memory_usage import (
    RETAINED_BYTES,
    START_UP_ALLOWANCE,
    describe_holders,
    held_back,
    meminfo,
    retained_by_driver,
)
from sparkform.agent.network import accepts_a_client, has_address, sockets
from sparkform.agent.paths import CUDA_CACHES, RUNTIME, UNITS, USER
from sparkform.agent.system import Failure, exclusively, format_size, read_text, run, tail
from sparkform.agent.systemd import unit_state
from sparkform.agent.unit_text import revision
from sparkform.resources.units.host import data
from sparkform.resources.units.host.loading import FREEING, MEASURES, is_turn_of
from sparkform.resources.units.host.needs import lack_of_files
from sparkform.resources.units.host.starts import (
    APART,
    RESTING,
    Start,
    following,
    note_stage,
    read_start,
    write_start,
)
from sparkform.resources.units.records import Version, record_of, version_in

GPU_SECONDS = 120
# A start that waits longer for these fails, and systemd makes the next.
MEMORY_SECONDS = NEEDS_SECONDS = 60
# How often a start that lacks memory asks the driver for what it has kept.
_RECLAIM_SECONDS = 10
_DROP_CACHES = Path("/proc/sys/vm/drop_caches")
_UVM = Path("/dev/nvidia-uvm")
_MAKE_NODES = "nvidia-ctk system create-device-nodes --control-devices --load-kernel-modules"
# While it waits for one of these, a unit holds up no other.
WAITS = {
    RESTING: "its next try",
    "after": "another app",
    "files": "its files",
    "data": "its data",
    "port": "its port",
    "gpu": "the GPU",
    "link": "its link address",
    "peers": "its workers",
    "memory": "memory",
}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("gate")
    parser.add_argument("unit")
    parser.add_argument("--claim", type=int, required=True, help="bytes that must be available")
    parser.add_argument("--rank", required=True)
    parser.add_argument("--gpu", metavar="SERVER", help="a program that can open the GPU")
    parser.add_argument("--gpu-for-container", action="store_true")
    parser.add_argument(
        "--in-group", action="store_true", help="its ranks take their turn together"
    )
    parser.add_argument("--address", help="an address that this host must have")
    parser.add_argument("--worker", action="append", default=[], metavar="ADDRESS:PORT")
    parser.add_argument("--drop-cache", action="store_true")
    parser.add_argument("--out-of-turn", action="store_true", help="it loads no model")
    parser.add_argument("--after", action="append", default=[], metavar="UNIT")
    options = parser.parse_args(arguments)
    unit = options.unit
    opener = [options.gpu, "--list-devices"] if options.gpu else []
    opener = _MAKE_NODES.split() if options.gpu_for_container else opener
    version, text = _begin(unit, options.rank)
    while time.monotonic() < read_start(unit).rests_until:
        pause(unit, RESTING, 1)
    # No limit, since the other may take minutes, and waiting must use up no restart.
    while lack := lack_of_others(options.after):
        pause(unit, "after", 0.5, lack)
    # A switch that was cut short can leave a record that does not have this version.
    with_data = None if text.endswith(APART) else version or version_in(unit, text)
    if with_data:
        _await_needs(unit, partial(_unmet_need_of_data, with_data))
    if version:
        _await_needs(unit, partial(unmet_need, version))
    if with_data:
        data.settle(with_data)
    note_stage(unit, "gpu" if opener else "turn")
    if opener:
        _await_gpu(*opener)
    if options.gpu:
        _make_cuda_cache(unit)
    while options.address and not has_address(options.address):
        pause(unit, "link", 1)
    if options.in_group:
        note_stage(unit, "peers")
    elif options.out_of_turn:
        note_stage(unit, "loading")
    else:
        # A full page cache is a known cause of a failed load on the GPU.
        drops = options.drop_cache or bool(options.gpu and read_start(unit).failed_loads)
        take_turn(unit, options.rank, options.claim, drops, options.worker)


def take_turn(
    unit: str, rank: str, claim: int, drop_cache: bool, workers: Sequence[str] = ()
) -> None:
    _await_turn(unit, rank, claim, workers)
    # CUDA counts the page cache as used, and such an engine trusts CUDA's figure.
    if drop_cache and _for_the_gpu("MemFree") < claim + START_UP_ALLOWANCE:
        _drop_caches()


def pause(unit: str, stage: str, seconds: float, cause: str = "") -> None:
    if (start := read_start(unit)).stage != stage:
        write_start(unit, replace(start, stage=stage, cause=cause))
        awaited = WAITS.get(stage, "its turn")
        print(f"sparkform: waiting for {awaited}{cause and f': {cause}'}", flush=True)
    time.sleep(seconds)


def lack_of_others(units: Sequence[str]) -> str | None:
    """Name the first that is not healthy. One that is gone or parked would never be."""
    for unit in units:
        if not (version := (record := record_of(unit)).latest) or record.parked:
            continue
        # In this order, so that a trial which ends meanwhile is not taken for the start after it.
        state, start = unit_state(unit), read_start(unit)
        is_another = start.invocation not in ("", state["InvocationID"])
        if state["ActiveState"] != "active" or start.is_apart or is_another:
            return f"{version.service} is not healthy"
    return None


def unmet_need(version: Version) -> tuple[str, str] | None:
    """Find what would make a load fail. Give the stage that waits for it, and what is wrong."""
    if lack := lack_of_files(version):
        return "files", lack
    if version.port and (taken := sockets("--listening", f"sport = :{version.port}")):
        holder = re.search(r'\("(.*?)",pid=(\d+)', taken)
        name = f"{holder[1]} (pid {holder[2]})" if holder else "another program"
        return "port", f"{name} holds port {version.port}"
    return None


def _unmet_need_of_data(version: Version) -> tuple[str, str] | None:
    return ("data", lack) if (lack := data.lack_of_data(version)) else None


def _begin(unit: str, rank: str) -> tuple[Version | None, str]:
    """Note this start, and give the version that it is of, and its unit's text."""
    record, state = record_of(unit), unit_state(unit)
    files = Path(state["FragmentPath"]), UNITS / unit
    text = next((read_text(file) for file in files if file.is_file()), "")
    started, restarts = revision(text), int(state["NRestarts"])
    start = Start(
        os.environ["INVOCATION_ID"], started, rank, restarts=restarts, is_apart=text.endswith(APART)
    )
    has_answered = record.is_current(started)
    write_start(unit, following(read_start(unit), start, has_answered, time.monotonic()))
    return record.version_with(started), text


def _await_needs(unit: str, find: Callable[[], tuple[str, str] | None]) -> None:
    """Waiting costs no load, so the unit is back as soon as the cause has gone."""
    deadline = time.monotonic() + NEEDS_SECONDS
    while need := find():
        if time.monotonic() > deadline:
            raise Failure(need[1])
        pause(unit, need[0], 1, need[1])


def _await_gpu(*opener: str) -> None:
    deadline = time.monotonic() + GPU_SECONDS
    while True:
        seen = run("nvidia-smi", "-L", check=False, timeout=30)
        if not seen.returncode and not _UVM.exists():
            # CUDA makes this node on first use, which takes the root that the engine lacks.
            seen = run(*opener, check=False, timeout=60)
        if not seen.returncode and _UVM.exists():
            return
        if time.monotonic() > deadline:
            raise Failure(f"no usable GPU after {GPU_SECONDS} s: {tail(seen.stdout, 3)}")
        time.sleep(1)


def _make_cuda_cache(unit: str) -> None:
    """The unit does without it on a disk that is full or read-only."""
    with suppress(OSError, LookupError):
        (CUDA_CACHES / unit).mkdir(0o700, parents=True, exist_ok=True)
        shutil.chown(CUDA_CACHES / unit, USER)


def _for_the_gpu(figure: str) -> int:
    return max((memory := meminfo())[figure] - held_back(memory), 0)


def _drop_caches() -> None:
    # A host that is itself a container may not.
    with suppress(OSError), _DROP_CACHES.open("w") as control:
        os.sync()
        control.write("3\n")


def _await_turn(unit: str, rank: str, claim: int, workers: Sequence[str]) -> None:
    short_for = 0.0
    while True:
        # No limit: a peer may boot much later, and waiting must use up no restart.
        if not all(map(accepts_a_client, workers)):
            pause(unit, "peers", 2)
            continue
        if not is_turn_of(unit, rank, claim):
            while not is_turn_of(unit, rank, claim):
                pause(unit, "turn", 0.25)
            continue
        no_stops = exclusively(FREEING) if rank.startswith(MEASURES) else nullcontext()
        with no_stops, exclusively(RUNTIME / "turn.lock"):
            if not is_turn_of(unit, rank, claim):
                continue
            if (available := _for_the_gpu("MemAvailable")) >= claim:
                return note_stage(unit, "loading", available - claim)
        if short_for >= MEMORY_SECONDS:
            raise Failure(
                f"it needs {format_size(claim)} and only {format_size(available)} came free in "
                f"{MEMORY_SECONDS} s: {describe_holders()}"
            )
        # From driver 590, freed memory stays in pools that MemAvailable omits. This empties them.
        if not short_for % _RECLAIM_SECONDS and retained_by_driver() > RETAINED_BYTES:
            _drop_caches()
        pause(unit, "memory", 0.5)
        short_for += 0.5
