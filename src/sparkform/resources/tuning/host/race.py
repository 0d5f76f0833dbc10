"""Which candidate runs next, and whether one is really faster. Pure."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

# Student's t for 97.5%, by the number of rounds.
_T = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57}
MOST_FINALS, _LEAST_FINALS = 6, 3
# A gain must be this large, and surely more than the second, to be worth a restart.
_WORTHWHILE, _SURE = 1.05, 1.02
# How many challengers go on from each heat, if they are within this share of the leader.
_GOING_ON, _NEAR = (4, 2, 2), 0.85
# The share of the time that heats may take.
_HEATS = 0.6

# By round, tokens a second.
Speeds = Mapping[int, float]


@dataclass(frozen=True)
class Gain:
    """Over the declared settings, with its 95% interval."""

    ratio: float
    low: float = 0
    high: float = math.inf

    @property
    def is_real(self) -> bool:
        return self.ratio >= _WORTHWHILE and self.low > _SURE


def gain(speeds: Speeds, declared: Speeds, first_round: int = 0) -> Gain | None:
    """Each round is compared with its own, so drift and the choice of prompts cancel."""
    rounds = [number for number in speeds if number in declared and number >= first_round]
    logs = [math.log(speeds[number] / declared[number]) for number in rounds]
    if len(logs) < 2:
        return Gain(math.exp(logs[0])) if logs else None
    margin = _T[min(len(logs), MOST_FINALS)] * stdev(logs) / math.sqrt(len(logs))
    return Gain(*(math.exp(fmean(logs) + step) for step in (0, -margin, margin)))


def first_final(is_full: bool) -> int:
    """Heats chose the finalists, so they would flatter them, and do not count."""
    return 0 if is_full else len(_GOING_ON)


def winner(speeds: Sequence[Speeds], is_full: bool) -> int | None:
    """The declared settings come first, here and below."""
    gains = {i: gain(own, speeds[0], first_final(is_full)) for i, own in enumerate(speeds) if i}
    real = {index: one.ratio for index, one in gains.items() if one and one.is_real}
    return max(real, key=real.__getitem__, default=None)


@dataclass
class Race:
    # For each candidate, the one that it adds further settings to; or else itself.
    bases: Sequence[int]
    # Gives a candidate's speed in a round, or None if it failed.
    measure: Callable[[int, int], float | None]
    # Gives the share of the time that has gone.
    used: Callable[[], float]
    speeds: dict[int, dict[int, float]] = field(default_factory=dict)

    def run_all(self) -> None:
        live = list(range(1, len(self.bases)))
        for number in range(MOST_FINALS):
            live = self._round(number, live, 1)

    def run(self) -> None:
        live = [index for index, base in enumerate(self.bases) if index == base and index]
        for number, count in enumerate(_GOING_ON):
            if number == len(_GOING_ON) - 1 and self.speeds.get(0):
                leader = next((index for index in live if self._ratio(index) > _SURE), 0)
                live += [i for i, base in enumerate(self.bases) if base == leader and i != base]
            live = sorted(self._round(number, live, _HEATS), key=self._ratio, reverse=True)
            best = max([1, *map(self._ratio, live)])
            live = [index for index in live[:count] if self._ratio(index) >= _NEAR * best]
        first = first_final(is_full=False)
        for number in range(first, first + MOST_FINALS):
            live = self._round(number, live, 1)
            if number + 1 - first >= _LEAST_FINALS:
                gains = {
                    i: gain(self.speeds[i], self.speeds[0], first) or Gain(0, 0, 0) for i in live
                }
                live = [i for i in live if gains[i].ratio > 1 and gains[i].high >= _WORTHWHILE]
                if not live or max(map(gains.__getitem__, live), key=lambda g: g.ratio).is_real:
                    return

    def _round(self, number: int, live: Iterable[int], until: float) -> list[int]:
        """Give those that have not failed. Every other round runs backwards."""
        order, failed = [0, *live], set()
        for index in order[:: -1 if number % 2 else 1] if order[1:] else ():
            own = self.speeds.setdefault(index, {})
            if self.used() < (until if index else 1):
                if speed := self.measure(index, number):
                    own[number] = speed
                elif index:
                    failed.add(index)
                else:
                    return []
        return [index for index in order[1:] if index not in failed]

    def _ratio(self, index: int) -> float:
        found = gain(self.speeds[index], self.speeds[0])
        return found.ratio if found else 0
