"""The last readings of a host, and the rates that follow from them. Pure."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from sparkform.fleet.node import Node
from sparkform.resources.units.host.load import Load
from sparkform.verbs.live.facts import Reading

KEPT = 31
# llama.cpp counts an answer's tokens only at its end, so one step would show bursts.
_STEPS_IN_A_RATE = 5
Counter = Callable[[Load], float | None]


def read_tokens(load: Load) -> float | None:
    return None if load.prompt is None else load.prompt - (load.cached or 0)


def generated_tokens(load: Load) -> float | None:
    return load.generated


@dataclass
class History:
    node: Node
    readings: deque[Reading] = field(default_factory=lambda: deque(maxlen=KEPT))
    # Why the last reading failed.
    loss: str | None = None

    def add(self, reading: Reading) -> None:
        # Its clock starts anew at a boot.
        if self.loss or (self.readings and reading.units.now <= self.readings[-1].units.now):
            self.readings.clear()
        self.readings.append(reading)
        self.loss = None

    def rates(self, unit: str, counter: Counter) -> list[float]:
        return [tokens / seconds for tokens, seconds in self._steps(unit, counter)]

    def rate(self, unit: str, counter: Counter) -> float | None:
        steps = self._steps(unit, counter)[-_STEPS_IN_A_RATE:]
        is_counted = counter(self.readings[-1].loads.get(unit, Load())) is not None
        return sum(t for t, _ in steps) / sum(s for _, s in steps) if steps and is_counted else None

    def _steps(self, unit: str, counter: Counter) -> list[tuple[float, float]]:
        """A counter that fell belongs to a server that has restarted."""
        counts = [(counter(one.loads.get(unit, Load())), one.units.now) for one in self.readings]
        return [
            (0 if before is None or after is None else max(after - before, 0), end - start)
            for (before, start), (after, end) in pairwise(counts)
        ]
