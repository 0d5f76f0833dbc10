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
# One round alone says little.
_GOING_ON = (4, 0.7), (2, 0.85), (2, 0.85)
# The share of the time that heats may take.
_HEATS = 0.6

# By round, tokens a second.
Speeds = Mapping[int, float]


@dataclass(frozen=True)
class Gain:
    """Over other settings, with its 95% interval."""

    ratio: float
    low: float = 0
    high: float = math.inf

    @property
    def is_worthwhile(self) -> bool:
        return self.ratio >= _WORTHWHILE

    @property
    def is_real(self) -> bool:
        return self.is_worthwhile and self.low > _SURE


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


def winner(speeds: Sequence[Speeds], bases: Sequence[int], is_full: bool) -> int | None:
    """The declared settings come first, here and below."""
    found = {i: _gains(speeds, i, bases[i], first_final(is_full)) for i in range(1, len(speeds))}
    real = {i: gains[0].ratio for i, gains in found.items() if all(g.is_real for g in gains)}
    return max(real, key=real.__getitem__, default=None)


def is_decided(speeds: Sequence[Speeds], is_full: bool) -> bool:
    """Whether none looked faster, or the finals had enough rounds to show it."""
    gains = {index: gain(speeds[index], speeds[0]) for index in range(1, len(speeds))}
    hopeful = [index for index, found in gains.items() if found and found.is_worthwhile]
    finals = [sum(n >= first_final(is_full) and n in speeds[0] for n in own) for own in speeds]
    return not hopeful or max(finals[1:]) >= _LEAST_FINALS


def _gains(speeds: Sequence[Speeds], index: int, base: int, first_round: int) -> list[Gain]:
    """Over the declared settings. A further setting must also add to what it builds on."""
    rivals = (0,) if base == index else (0, base)
    return [gain(speeds[index], speeds[one], first_round) or Gain(0, 0, 0) for one in rivals]


@dataclass
class Race:
    # For each candidate, the one that it adds further settings to; or else itself.
    bases: Sequence[int]
    # Gives a candidate's speed in a round, or None if it failed.
    measure: Callable[[int, int], float | None]
    # Gives the share of the time that has gone.
    used: Callable[[], float]
    speeds: list[dict[int, float]] = field(init=False)

    def __post_init__(self) -> None:
        self.speeds = [{} for _ in self.bases]

    def run_all(self) -> None:
        live = list(range(1, len(self.bases)))
        for number in range(MOST_FINALS):
            live = self._round(number, live, 1)

    def run(self) -> None:
        live = [index for index, base in enumerate(self.bases) if index == base and index]
        for number, (count, near) in enumerate(_GOING_ON):
            if number == len(_GOING_ON) - 1 and self.speeds[0]:
                leader = next((index for index in live if self._ratio(index) > _SURE), 0)
                live += [i for i, base in enumerate(self.bases) if base == leader and i != base]
            live = list(filter(self._adds_enough, self._round(number, live, _HEATS)))
            live.sort(key=self._ratio, reverse=True)
            best = max([1, *map(self._ratio, live)])
            live = [index for index in live[:count] if self._ratio(index) >= near * best]
        self._run_finals(live)

    def _run_finals(self, live: list[int]) -> None:
        first = first_final(is_full=False)
        for number in range(first, first + MOST_FINALS):
            # Each further setting runs beside what it builds on.
            live = list(dict.fromkeys(i for index in live for i in (index, self.bases[index]) if i))
            live = self._round(number, live, 1)
            if number + 1 - first >= _LEAST_FINALS:
                gains = {i: _gains(self.speeds, i, self.bases[i], first) for i in live}
                hopeful = (i for i in live if all(one.is_worthwhile for one in gains[i]))
                leader = max(hopeful, key=lambda i: gains[i][0].ratio, default=None)
                if leader is None or all(one.is_real for one in gains[leader]):
                    return
                live = [leader]

    def _round(self, number: int, live: Iterable[int], until: float) -> list[int]:
        """Give those that have not failed. Every other round runs backwards."""
        order, failed = [0, *live], set()
        for index in order[:: -1 if number % 2 else 1] if order[1:] else ():
            if self.used() < (until if index else 1):
                if speed := self.measure(index, number):
                    self.speeds[index][number] = speed
                elif index:
                    failed.add(index)
                else:
                    return []
        return [index for index in order[1:] if index not in failed]

    def _adds_enough(self, index: int) -> bool:
        base = self.bases[index]
        found = gain(self.speeds[index], self.speeds[base])
        return index == base or bool(found and found.is_worthwhile)

    def _ratio(self, index: int) -> float:
        found = gain(self.speeds[index], self.speeds[0])
        return found.ratio if found else 0
