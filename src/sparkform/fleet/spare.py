"""The arithmetic of spare memory: who may grow, and how far."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from sparkform.engines.base import Growth
from sparkform.fleet.budget import Budget
from sparkform.fleet.node import Member, Node
from sparkform.spec.scalars import MIB
from sparkform.spec.sizes import Sizes

_MOST_COMPARED = 12
_CACHE_STEP = 256 * MIB


@dataclass
class Pool:
    """One host's memory. What each claim takes beyond its least is its extra."""

    total: int
    least: dict[str, int]
    # Each set of claims that can be loaded together, and what it leaves with no extra.
    loads: dict[frozenset[str], int]
    # How much of that is only for what keys ask for, such as all above `memory.max_fraction`.
    margin: int
    extra: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, node: Node, budget: Budget) -> "Pool":
        """`budget` holds the least claims."""
        least = {label: claim.total for label, claim in budget.claims.items()}
        on_demand = {k: least[k] for k in least if k in budget.on_demand - budget.paused}
        awake = frozenset(least.keys() - on_demand.keys() - budget.paused)
        room = budget.capacity - sum(least[label] for label in awake)
        kept_free = budget.allowance if budget.guarded else 0
        loads = {awake | k: left - kept_free for k, left in _together(on_demand, room).items()}
        above = budget.total - int(node.spec.memory.max_fraction * budget.total) - budget.reserve
        # Where an owner accepts the risk of a freeze, spare memory must not add to it.
        margin = max(above, budget.allowance if node.spec.uses_gpu else 0) - kept_free
        return cls(budget.total, least, loads, max(margin, 0))

    def has_room(self, label: str, claim: int, is_asked: bool) -> bool:
        """What an owner asked for may also take the margin."""
        extra, margin = claim - self.least[label], 0 if is_asked else self.margin
        return extra <= 0 or all(
            extra + sum(self.extra.get(other, 0) for other in load - {label}) + margin <= left
            for load, left in self.loads.items()
            if label in load
        )


def _together(on_demand: dict[str, int], room: int) -> dict[frozenset[str], int]:
    """Find the largest sets on demand that fit together, and the room that each leaves."""
    if sum(on_demand.values()) <= room or len(on_demand) > _MOST_COMPARED:
        return {frozenset(on_demand): room - sum(on_demand.values())}
    found = {frozenset([label]): room - size for label, size in on_demand.items() if size > room}
    for count in range(len(on_demand)):
        for labels in combinations(on_demand, count):
            left = room - sum(on_demand[label] for label in labels)
            if left >= 0 and all(s > left for k, s in on_demand.items() if k not in labels):
                found[frozenset(labels)] = left
    return found


class Sharing:
    def __init__(
        self, heads: Sequence[Member], pools: Mapping[str, Pool], most: Mapping[str, Sizes] = {}
    ) -> None:
        """`heads` have no sizes. None passes its sizes in `most`, on a host with a pool or not."""
        self._heads, self._pools, self._most = {h.group_key: h for h in heads}, pools, most
        self._chosen: dict[str, Sizes] = {}

    def share(self, kept: Mapping[str, Sizes]) -> dict[str, Sizes]:
        """Give each head's sizes. As few as possible of those that are `kept` change."""
        for key, sizes in kept.items():
            self._take(key, sizes)
        growing = {key: self._restart(key) for key in self._heads if key not in kept}
        while crowded := [key for key in kept if key not in growing and not self._still_fits(key)]:
            largest = max(crowded, key=self._extra)
            growing[largest] = self._restart(largest)
        self._climb({key: growth.asked for key, growth in growing.items()}, is_asked=True)
        whole = {k: g.further for k, g in growing.items() if self._chosen[k] == g.asked[-1]}
        # What a neighbour's keys ask for comes before what was only spare.
        short = {host for key in growing.keys() - whole for host in self._heads[key].devices}
        near = (k for k in kept if k not in growing and short.intersection(self._heads[k].devices))
        if holders := [key for key in near if kept[key] not in self._growth(key).asked]:
            largest = max(holders, key=self._extra)
            return self.share({key: sizes for key, sizes in kept.items() if key != largest})
        self._climb(whole, is_asked=False)
        for index, (key, further) in enumerate(sorted(whole.items())):
            self._fill_cache(key, further[-1].cache if further else 0, len(whole) - index)
        return self._chosen

    def _growth(self, key: str) -> Growth:
        head = self._heads[key]
        return head.engine.growth(head.service, head.head_spec, head.node.lock)

    def _restart(self, key: str) -> Growth:
        self._take(key, (growth := self._growth(key)).asked[0])
        return growth

    def _climb(self, ladders: Mapping[str, Sequence[Sizes]], is_asked: bool) -> None:
        """All take one step in turn, so that the first does not take everything."""
        left = {key: iter(ladder) for key, ladder in sorted(ladders.items())}
        while left:
            for key in list(left):
                if (sizes := next(left[key], None)) and self._fits(key, sizes, is_asked):
                    self._take(key, sizes)
                else:
                    del left[key]

    def _fill_cache(self, key: str, most: int, takers: int) -> None:
        """What is too little for another step still keeps conversations."""
        sizes = self._chosen[key]
        steps = range(sizes.cache + _CACHE_STEP, most + 1, _CACHE_STEP)
        fitting = bisect_left(
            steps, True, key=lambda cache: not self._fits(key, sizes._replace(cache=cache), False)
        )
        neighbours = sum(other.head == self._heads[key].head for other in self._heads.values())
        more = fitting // min(takers, neighbours) * _CACHE_STEP
        self._take(key, sizes._replace(cache=sizes.cache + more))

    def _still_fits(self, key: str) -> bool:
        return self._fits(key, self._chosen[key], is_asked=True)

    def _fits(self, key: str, sizes: Sizes, is_asked: bool) -> bool:
        head, claims = self._heads[key], self._claims(key, sizes)
        most = self._claims(key, self._most[key]) if key in self._most else claims
        if any(claims[host] > most[host] for host in claims):
            return False
        for host, label, pool in self._pools_of(head):
            # A declared `memory` is filled, and not passed.
            if head.service.memory and claims[host] > pool.least[label]:
                return False
            if not pool.has_room(label, claims[host], is_asked):
                return False
        return True

    def _take(self, key: str, sizes: Sizes) -> None:
        self._chosen[key], claims = sizes, self._claims(key, sizes)
        for host, label, pool in self._pools_of(self._heads[key]):
            pool.extra[label] = max(claims[host] - pool.least[label], 0)

    def _extra(self, key: str) -> int:
        return sum(pool.extra[label] for _, label, pool in self._pools_of(self._heads[key]))

    def _pools_of(self, head: Member) -> list[tuple[str, str, Pool]]:
        hosts = (host for host in head.devices if host in self._pools)
        return [(host, head.on(host).label, self._pools[host]) for host in hosts]

    def _claims(self, key: str, sizes: Sizes) -> dict[str, int]:
        head, found = self._heads[key], {}
        for index, host in enumerate(head.devices):
            total = self._pools[host].total if host in self._pools else head.node.total_memory()
            claims = head.engine.claims(
                head.service.with_sizes(sizes), head.head_spec, head.node.lock, total, head.layers
            )
            found[host] = claims[index].total
        return found
