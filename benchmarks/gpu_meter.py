"""The most GPU memory and resident memory that a process has held."""

import threading
from pathlib import Path
from typing import Self

from sparkform.agent import memory_usage
from sparkform.agent.system import Failure, run

INTERVAL = 0.1


def gpu_memory_in_use() -> int:
    """By all processes. A GB10 does not say, which gives 0."""
    return _gpu_memory("used")


def gpu_memory_free() -> int:
    """A GB10 has none but the host's."""
    return _gpu_memory("free") or memory_usage.meminfo()["MemAvailable"]


def _gpu_memory(kind: str) -> int:
    query = f"--query-gpu=memory.{kind}", "--format=csv,noheader,nounits", "--id=0"
    mebibytes = run("nvidia-smi", *query, check=False).stdout.strip()
    return int(mebibytes) * 2**20 if mebibytes.isdigit() else 0


class Meter:
    def __init__(self, pid: int, idle: int) -> None:
        """`idle` is the GPU memory that was in use before the process started."""
        self._pid, self._idle, self._stop = pid, idle, threading.Event()
        self._sampler = threading.Thread(target=self._keep_sampling)
        self.samples = [0]

    def __enter__(self) -> Self:
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._sampler.join()

    def peak(self) -> dict[str, int]:
        """The two peaks need not coincide, so their sum errs on the high side."""
        self._sample()
        if not (gpu := max(self.samples)):
            raise Failure("nvidia-smi shows no GPU memory for the server's process")
        # The kernel keeps this mark, so no short peak is missed.
        resident = memory_usage.parse_meminfo(Path(f"/proc/{self._pid}/status").read_text())[
            "VmHWM"
        ]
        return {"gpu": gpu, "resident": resident, "total": gpu + resident}

    def _keep_sampling(self) -> None:
        while not self._stop.wait(INTERVAL):
            self._sample()

    def _sample(self) -> None:
        listed = memory_usage.parse_gpu_processes(
            run(*memory_usage.GPU_PROCESSES, check=False).stdout
        )
        # Inside a container nvidia-smi does not know the process by this id.
        own = listed.get(self._pid)
        self.samples.append(own[1] if own else gpu_memory_in_use() - self._idle)
