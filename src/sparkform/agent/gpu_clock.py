"""Tell a GPU whose clock is stuck low from one that is idle, hot or capped on purpose."""

from collections.abc import Iterable

from sparkform.agent.gpu import ask_gpu
from sparkform.agent.protocol import Data, Query

QUERY = (
    "nvidia-smi",
    "--query-gpu=utilization.gpu,clocks.sm,clocks_event_reasons.active",
    "--format=csv,noheader,nounits",
)
BUSY_PERCENT = 80
# A loaded GB10 runs near 2400 MHz and a stuck one at 600 to 800. Owners' caps against heat are
# near 2000, so they pass even on a driver that gives no reason for a cap.
LOW_MHZ = 1000
# NVML's event reasons: idle and a clock that the user set; then the two thermal slowdowns.
_INTENDED, _HOT = 0x1 | 0x2, 0x20 | 0x40

STUCK_ADVICE = (
    "A reboot does not clear this: shut down, unplug the power supply for a few minutes, and "
    "start again. If you capped the clock yourself, `sudo nvidia-smi -rgc` lifts the cap."
)
HOT_ADVICE = (
    "The driver is slowing it because it is too hot: check the vents and the room, or give the "
    "host `system: {gpu_clock_max: 2200}`."
)


class Sample(Data):
    busy_percent: int
    mhz: int
    reasons: int = 0


class SampleClock(Query[list[Sample]]):
    def run(self) -> list[Sample]:
        return parse(ask_gpu(*QUERY).stdout)


def parse(output: str) -> list[Sample]:
    """A sample for each line of one or more queries. Errors and `[N/A]` give none."""
    samples = []
    for line in output.splitlines():
        match [field.strip() for field in line.split(",")]:
            case [busy, mhz, reasons] if busy.isdecimal() and mhz.isdecimal():
                samples.append(Sample(int(busy), int(mhz), _mask(reasons)))
    return samples


def judge(samples: Iterable[Sample]) -> tuple[str, str] | None:
    """What is wrong and what to do, if the clock was low in most of the busy samples."""
    busy = [sample for sample in samples if sample.busy_percent >= BUSY_PERCENT]
    low = [sample for sample in busy if sample.mhz < LOW_MHZ and not sample.reasons & _INTENDED]
    if 2 * len(low) <= len(busy):
        return None
    typical = sorted(low, key=lambda sample: sample.mhz)[len(low) // 2]
    advice = HOT_ADVICE if any(sample.reasons & _HOT for sample in low) else STUCK_ADVICE
    return f"the GPU is {typical.busy_percent}% busy at only {typical.mhz} MHz", advice


def _mask(text: str) -> int:
    try:
        return int(text, 16)
    except ValueError:
        return 0
