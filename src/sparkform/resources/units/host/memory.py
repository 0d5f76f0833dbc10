"""Hold units to the memory that the kernel does not: the GPU's, and the host's last reserve."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from sparkform.agent.memory_usage import gpu_processes, held_back, meminfo, parse_meminfo
from sparkform.agent.paths import MEMORY_FLOOR
from sparkform.agent.system import format_size, read_text

_MEMINFO = Path("/proc/meminfo")


def shortage(floors: int = 1) -> str | None:
    """Say so if less is left than earlyoom should ever allow, as when it is late or absent."""
    if not (floor := re.search(r"(?m)^\d+$", read_text(MEMORY_FLOOR))):
        return None
    left = parse_meminfo(_MEMINFO.read_text())["MemAvailable"]
    is_short = left < floors * int(floor[0])
    return f"the host had only {format_size(left)} of memory left" if is_short else None


def available() -> int:
    found = meminfo()
    return found["MemAvailable"] - held_back(found)


def on_the_gpu(pids: set[int]) -> int:
    return sum(size for pid, (_, size) in _gpu_processes().items() if pid in pids)


def held_by(pids: set[int], gpu: bool = True) -> int:
    """Give what ending them would free: their own pages, and what they have on the GPU."""
    held = on_the_gpu(pids) if gpu else 0
    for pid in pids:
        with suppress(OSError):
            sizes = parse_meminfo(Path(f"/proc/{pid}/smaps_rollup").read_text())
            held += sizes.get("Pss_Anon", 0) + sizes.get("Pss_Shmem", 0)
    return held


@cache
def _gpu_processes() -> Mapping[int, tuple[str, int]]:
    return gpu_processes() or {}
