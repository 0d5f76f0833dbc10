"""The order in which a llama.cpp service takes spare memory. docs/sizing.md has the reasons."""

from collections.abc import Iterator
from dataclasses import replace

from sparkform.engines.base import Growth
from sparkform.engines.llama_cpp import flags
from sparkform.engines.llama_cpp.conversations import checkpoints_for, parked_bytes
from sparkform.engines.llama_cpp.sizing import least_sizes, rests_on_memory, settings_for, shapes
from sparkform.lock.pins import Lock
from sparkform.spec import Service
from sparkform.spec.scalars import MIB
from sparkform.spec.sizes import Sizes

K = 1024
# A CPU gains little from more requests at once, and clears each slot's memory as it starts.
MOST_SLOTS_ON_A_CPU, MOST_SLOTS = 4, 8
# Slots, context, and whole contexts in the prompt cache. A conversation that keeps a slot is
# never copied, so slots come first.
_STEPS = (
    *((slots, 32 * K, 0) for slots in (1, 2, 3, 4)),
    *((slots, 32 * K, 1) for slots in (4, 5, 6)),
    *((6, context * K, 1) for context in (48, 64)),
    *((6, context * K, 2) for context in (64, 96, 128)),
    *((slots, 128 * K, 2) for slots in (7, 8)),
)


def growth_of(service: Service, lock: Lock, gpu: bool) -> Growth:
    known = shapes(service, lock)
    least = least_sizes(service, known, gpu)
    if rests_on_memory(service, known):
        return Growth([least])
    is_chat = service.task == "chat"
    slots = service.slots if service.has_own_slots or not is_chat else 1
    asked = [least._replace(slots=count) for count in range(1, slots + 1)]
    if not is_chat:
        return Growth(asked)
    return Growth(asked, list(dict.fromkeys(_further(service, lock, gpu, asked[-1]))))


def _further(service: Service, lock: Lock, gpu: bool, start: Sizes) -> Iterator[Sizes]:
    known = shapes(service, lock)
    shape, most_slots = known["model"], MOST_SLOTS if gpu else MOST_SLOTS_ON_A_CPU
    longest = start.context if service.context else (shape.trained_context or start.context)
    has_own_cache = service.cache is not None or "prompt_cache" in flags.counted(service)

    def step(slots: int, context: int, kept: int) -> Sizes:
        slots = start.slots if service.has_own_slots else min(slots, most_slots)
        sizes = start._replace(context=max(min(context, longest), start.context), slots=slots)
        settings = settings_for(service.with_sizes(sizes), known, gpu)
        count = checkpoints_for(shape, settings, known.get("draft"))
        settings = replace(settings, checkpoints=flags.counted(service).get("checkpoints", count))
        cache = kept * parked_bytes(shape, settings, known.get("draft"), sizes.context)
        cache = start.cache if has_own_cache else max(-(-cache // MIB) * MIB, start.cache)
        return sizes._replace(cache=cache, checkpoints=count)

    yield from (step(*one) for one in _STEPS)
    # A team has no use for more, and the cache fills whatever it is given.
    yield step(MOST_SLOTS, _STEPS[-1][1], 2 * most_slots)
