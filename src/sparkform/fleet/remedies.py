"""Changes that would make an overfilled host fit. Each is tried before it is offered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sparkform.engines.claim import declared_bytes
from sparkform.fleet.apportion import apportion
from sparkform.fleet.budget import Budget, budget_of
from sparkform.fleet.node import SPARK_MEMORY, Member, Node
from sparkform.fleet.split import balanced
from sparkform.fleet.workload import Workload
from sparkform.lock.pins import Lock
from sparkform.spec import Memory, Service
from sparkform.spec.gateway import GATEWAY_MEMORY
from sparkform.spec.scalars import GIB

_MOST_NAMED = 8
_EMPTY_SPARK = SPARK_MEMORY - Memory().reserve


def remedies(node: Node, budget: Budget) -> Iterator[str]:
    """Any one of them is enough. The cheapest come first."""
    sysctls = node.spec.system.memory_taken(budget.total)
    programs = {name: size for name, size in budget.strangers.items() if name not in sysctls}
    if strangers := _fewest(programs, -budget.free):
        yield f"stop {' and '.join(strangers)}"
    if lowered := _fewest(sysctls, -budget.free):
        yield f"lower {' and '.join(lowered)} under `system.sysctl`"
    sizes = {member: budget.claims[member.label].total for member in node.members}
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
    trials = [_Trial(m, budget) for m in largest if m.engine.can_shrink(m.service, node.lock)]
    for trial in trials:
        yield from trial.lower_memory() if trial.member.service.memory else trial.other_settings()
    yield from _on_demand(node, budget)
    names = {one.label: _name(one) for one in node.workloads if not one.is_essential}
    parked = _fewest({k: size for k, size in budget.counted.items() if k in names}, -budget.free)
    if 0 < len(parked) < len(names) and budget.without(*parked).fits:
        which, them = " and ".join(map(names.__getitem__, parked)), "them" if parked[1:] else "it"
        yield f"park {which} with `enabled: false`, or move {them} to another Spark"
    for trial in trials:
        yield from trial.more_workers()


def _on_demand(node: Node, budget: Budget) -> Iterator[str]:
    """Offer to let the fewest services take turns."""
    able = (m for m in node.members if not m.service.workers and m.service.listen != "lan")
    awake = [member.label for member in able if member.label not in budget.on_demand]
    awake.sort(key=lambda label: -budget.claims[label].total)
    gateway = "" if node.spec.gateway else ", and the host `gateway: {}`"
    more = 0 if node.spec.gateway else GATEWAY_MEMORY
    for count in range(1, min(len(awake), _MOST_NAMED) + 1):
        if replace(budget, on_demand=budget.on_demand.union(awake[:count])).free >= more:
            yield f"give {' and '.join(awake[:count])} `start: on-demand`{gateway}"
            return


def _name(one: Workload) -> str:
    return f"{one.devices[-1]}'s {one.name}" if one.is_worker else one.name


def _fewest(sizes: dict[str, int], lack: int) -> list[str]:
    """The fewest that together free `lack` bytes, ending in the smallest that will do."""
    chosen: list[str] = []
    left = dict(sizes)
    while left:
        if enough := [name for name in left if left[name] >= lack]:
            return [*chosen, min(enough, key=left.__getitem__)]
        chosen.append(max(left, key=left.__getitem__))
        lack -= left.pop(chosen[-1])
    return []


@dataclass(frozen=True)
class _Trial:
    member: Member
    budget: Budget

    def other_settings(self) -> Iterator[str]:
        member, service, name = self.member, self.member.service, _name(self.member)
        for setting in member.engine.smaller_settings(
            service, member.head_spec, member.node.lock, self.fits
        ):
            yield f"give {name} {setting}"
        if service.split and self.fits(split={}):
            yield f"remove `split` from {name}, so that it follows the budgets"

    def more_workers(self) -> Iterator[str]:
        member, service = self.member, self.member.service
        if service.memory or service.split:
            return
        first = "one more Spark" if service.workers else "a second Spark"
        for count, more in enumerate((first, "two more Sparks", "three more Sparks"), start=1):
            workers = (*service.workers, *(f"+{index}" for index in range(count)))
            if len(workers) < member.layer_count and self.fits(workers=workers):
                yield f"give {_name(member)} {more} under `workers`"
                return

    def lower_memory(self) -> Iterator[str]:
        """Offer the largest that fits, as a fraction if the owner wrote one."""
        member, total = self.member, self.budget.total
        declared, claim = member.service.memory, self.budget.claims[member.label]
        # Flags can take memory on top of a share.
        room = min(self.rooms.values()) - max(claim.total - declared_bytes(declared, total), 0)
        fraction, tenths = room * 100 // total / 100, room * 10 // GIB
        offers = [(fraction, f"{fraction}")] if isinstance(declared, float) else []
        for memory, text in [*offers, (tenths * GIB // 10, f"{tenths / 10} GiB")]:
            service = member.service.model_copy(update={"memory": memory})
            refusals = member.engine.check_models(
                service, member.head_spec, member.node.lock, total
            )
            if memory > 0 and self.fits(memory=memory) and not any(refusals):
                yield f"give {_name(member)} `memory: {text}`"
                return

    @cached_property
    def declared_rooms(self) -> dict[str, int]:
        """What each of its hosts could give it, by the fleet's files."""
        members = (self.member.on(host) for host in self.member.devices)
        return {
            member.node.name: budget_of(member.node).room_for(member.label) for member in members
        }

    @cached_property
    def rooms(self) -> dict[str, int]:
        return self.declared_rooms | {
            self.member.node.name: self.budget.room_for(self.member.label)
        }

    def fits(self, lock: Lock | None = None, **changes: object) -> bool:
        """On every one of its hosts, with the split that the change would bring."""
        member, service = self.member, self.member.service.model_copy(update=changes)
        devices = *service.workers, member.head
        rooms = [self.rooms.get(host, _EMPTY_SPARK) for host in devices]
        sizes = self.sizes(service, lock, self.layers(service, lock))
        return all(size <= room for size, room in zip(sizes, rooms, strict=True))

    def layers(self, service: Service, lock: Lock | None) -> Sequence[int]:
        member, devices = self.member, (*service.workers, self.member.head)
        if not service.workers or not member.layer_count:
            return ()
        if service.split:
            return apportion(member.layer_count, [service.split[host] for host in devices])
        rooms = [self.declared_rooms.get(host, _EMPTY_SPARK) for host in devices]
        if devices == member.devices and not member.service.split:
            kept = self.sizes(service, lock, member.layers)
            if all(size <= room for size, room in zip(kept, rooms, strict=True)):
                return member.layers
        return balanced(member.layer_count, rooms, lambda counts: self.sizes(service, lock, counts))

    def sizes(self, service: Service, lock: Lock | None, layers: Sequence[int]) -> list[int]:
        member, lock = self.member, lock or self.member.node.lock
        claims = member.engine.claims(service, member.head_spec, lock, self.budget.total, layers)
        return [claim.total for claim in claims]
