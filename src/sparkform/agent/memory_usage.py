"""Who holds the memory that CPU and GPU share."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from sparkform.agent.gpu import ask_gpu, gpu_hang
from sparkform.agent.protocol import Query
from sparkform.agent.system import Failure, format_size, process_stat

GIB = 2**30
# What an engine that takes a share may need beyond it while it loads.
START_UP_ALLOWANCE = 32 * GIB
# The driver's own needs are less, so a larger share is memory that it kept when a process ended.
RETAINED_BYTES = 2 * GIB
HANDOVER_BYTES = int(9.4 * GIB)
HANDOVER = "kexec handover (`kho=off` in `system.kernel_args` ends it)"
_HANDOVER, _PAGE_TYPES = Path("/sys/kernel/debug/kho"), Path("/proc/pagetypeinfo")
_CMA_BLOCKS = "CmaBlocks"
_RESIDENT_PAGES = 22
# What the kernel can account for. The rest is the GPU driver's.
_ACCOUNTED = (
    "MemFree",
    "Buffers",
    "Cached",
    "SwapCached",
    "AnonPages",
    "KReclaimable",
    "SUnreclaim",
    "VmallocUsed",
    "PageTables",
    "Percpu",
    "Hugetlb",
)
GPU_PROCESSES = (
    "nvidia-smi",
    "--query-compute-apps=pid,process_name,used_memory",
    "--format=csv,noheader,nounits",
)


def parse_meminfo(text: str) -> dict[str, int]:
    rows = (line.split() for line in text.splitlines())
    return {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows if row[-1:] == ["kB"]}


def parse_gpu_processes(text: str) -> dict[int, tuple[str, int]]:
    found = {}
    for line in text.splitlines():
        pid, _, rest = line.partition(", ")
        name, _, size = rest.rpartition(", ")
        if pid.isdigit() and size.isdigit():
            found[int(pid)] = name, int(size) * 2**20
    return found


def meminfo() -> dict[str, int]:
    return parse_meminfo(Path("/proc/meminfo").read_text()) | {_CMA_BLOCKS: _cma_blocks()}


def gpu_processes() -> dict[int, tuple[str, int]] | None:
    """The name and the bytes of each, by its id. None if nvidia-smi could not say."""
    listed = ask_gpu(*GPU_PROCESSES)
    return None if listed.returncode else parse_gpu_processes(listed.stdout)


class ListGpuProcesses(Query[dict[int, tuple[str, int]]]):
    def run(self) -> dict[int, tuple[str, int]]:
        if (found := gpu_processes()) is None:
            raise Failure(gpu_hang() or "nvidia-smi cannot list the GPU's processes")
        return found


def held_back(memory: dict[str, int]) -> int:
    """Give the memory that kexec handover keeps from the GPU, though it counts as available.

    It is in CMA pages that CmaTotal omits: https://github.com/NVIDIA/NV-Kernels/pull/591
    """
    total = memory.get("CmaTotal", 0)
    # CmaFree falls as the page cache fills those pages, and the count of their blocks does not.
    is_on = max(memory.get("CmaFree", 0), memory.get(_CMA_BLOCKS, 0) - GIB) > total
    return HANDOVER_BYTES if is_on else 0


def parse_cma_blocks(pagetypeinfo: str) -> int:
    """Give their size in pages."""
    size = re.search(r"Pages per block: +(\d+)", pagetypeinfo)
    heading, *zones = (
        pagetypeinfo.partition("Number of blocks type")[2].split("\n\n")[0].split("\n")
    )
    if not size or "CMA" not in (kinds := heading.split()):
        return 0
    column = kinds.index("CMA") - len(kinds)
    return int(size[1]) * sum(int(zone.split()[column]) for zone in zones if zone)


@cache
def _cma_blocks() -> int:
    """Only root may look. Counting stalls the kernel for a moment, so most hosts are spared it."""
    with suppress(OSError):
        if _HANDOVER.exists():
            return parse_cma_blocks(_PAGE_TYPES.read_text()) * os.sysconf("SC_PAGE_SIZE")
    return 0


def describe_holders() -> str:
    on_gpu, sizes = gpu_processes() or {}, {}
    for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        if stat := process_stat(pid):
            resident = int(stat[_RESIDENT_PAGES]) * os.sysconf("SC_PAGE_SIZE")
            sizes[f"{stat[0]} (pid {pid})"] = resident + on_gpu.get(pid, ("", 0))[1]
    if (retained := retained_by_driver()) > RETAINED_BYTES:
        sizes["the GPU driver, for no process (a reboot frees it)"] = retained
    if held := held_back(meminfo()):
        sizes[HANDOVER] = held
    largest = sorted(sizes.items(), key=lambda item: -item[1])[:5]
    return ", ".join(f"{name} holds {format_size(size)}" for name, size in largest)


def retained_by_driver() -> int:
    on_gpu = gpu_processes()
    return 0 if on_gpu is None else driver_share(meminfo(), sum(s for _, s in on_gpu.values()))


def driver_share(memory: dict[str, int], used_by_gpu_processes: int) -> int:
    accounted = sum(memory.get(key, 0) for key in _ACCOUNTED)
    return memory["MemTotal"] - accounted - used_by_gpu_processes
