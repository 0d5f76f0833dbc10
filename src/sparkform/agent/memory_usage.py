"""Who holds the memory that CPU and GPU share."""

import os
from pathlib import Path

from sparkform.agent.gpu import ask_gpu
from sparkform.agent.system import format_size, process_stat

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
    return parse_meminfo(Path("/proc/meminfo").read_text())


def gpu_processes() -> dict[int, tuple[str, int]]:
    """The name and the bytes of each, by its id."""
    return parse_gpu_processes(ask_gpu(*GPU_PROCESSES).stdout)


def describe_holders() -> str:
    on_gpu, sizes = gpu_processes(), {}
    for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        if stat := process_stat(pid):
            resident = int(stat[_RESIDENT_PAGES]) * os.sysconf("SC_PAGE_SIZE")
            sizes[f"{stat[0]} (pid {pid})"] = resident + on_gpu.get(pid, ("", 0))[1]
    retained = driver_share(meminfo(), sum(size for _, size in on_gpu.values()))
    if retained > 2**31:
        sizes["the GPU driver, for no process (a reboot frees it)"] = retained
    largest = sorted(sizes.items(), key=lambda item: -item[1])[:5]
    return ", ".join(f"{name} holds {format_size(size)}" for name, size in largest)


def driver_share(memory: dict[str, int], used_by_gpu_processes: int) -> int:
    accounted = sum(memory.get(key, 0) for key in _ACCOUNTED)
    return memory["MemTotal"] - accounted - used_by_gpu_processes
