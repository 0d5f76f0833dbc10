"""Cut each measurement to what a service and its hosts have room for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparkform.agent.system import format_size
from sparkform.engines.base import Benchmark
from sparkform.fleet.budget import Budget
from sparkform.fleet.node import Member
from sparkform.spec.problems import Invalid

DEPTHS = 0, 4096, 8192, 16384, 32768
NEW_TOKENS, _USERS_PROMPT, _OPENING = 128, 512, 8192
# What a chat template and the request for a story add to a turn; the least that is worth timing.
_TURN_OVERHEAD, _LEAST_TOKENS = 40, 4


@dataclass
class SweepPlan:
    benchmark: Benchmark
    depths: list[int]
    # What the head needs at the deepest of them.
    claim: int
    # Why each other depth is left out.
    skipped: dict[int, str]


def benchmark_of(head: Member) -> Benchmark | None:
    return head.engine.benchmark(head.service, head.head_spec, head.node.lock, head.layers)


def plan_sweep(head: Member, budgets: Mapping[str, Budget], depths: Sequence[int]) -> SweepPlan:
    """On each host it may take what the service does, and what is spare."""
    benchmark = benchmark_of(head)
    assert benchmark
    made = SweepPlan(benchmark, [], 0, {})
    claims = [budgets[host].claims[head.on(host).label].total for host in head.devices]
    rooms = [claim + budgets[host].free for host, claim in zip(head.devices, claims, strict=True)]
    for depth in sorted(set(depths)):
        needs = benchmark.needs(depth) or claims
        shortages = (
            f"it needs {format_size(needed)} on {host}, which has {format_size(room)} for it"
            for host, needed, room in zip(head.devices, needs, rooms, strict=True)
            if needed > room
        )
        if objection := benchmark.objection(depth) or next(shortages, None):
            made.skipped[depth] = objection
        else:
            made.depths.append(depth)
            made.claim = needs[-1]
    return made


def endpoints(head: Member) -> list[str]:
    workers = map(head.on, head.service.workers)
    return [f"{worker.node.address_facing(head.head)}:{worker.port}" for worker in workers]


def lengths(room: int, turns: int) -> tuple[int, int]:
    """Give the tokens of a first prompt, and of each answer. `room` is half of the context."""
    if not turns:
        return min(_USERS_PROMPT, room), min(NEW_TOKENS, room // 2)
    # A later prompt is as long as an answer, which may take more tokens when it is read back.
    if (each := (room // turns - _TURN_OVERHEAD) // 3) < _LEAST_TOKENS:
        raise Invalid(f"{turns} turns do not fit in its `context`", "ask for fewer")
    return min(_OPENING, room), min(NEW_TOKENS, each)
