"""Settings with which a llama.cpp service would take less memory."""

from bisect import bisect_left
from collections.abc import Callable, Iterator

from sparkform.agent.system import format_size
from sparkform.engines.llama_cpp.sizing import is_only_a_bound, least_claims, settings_for, shapes
from sparkform.lock.pins import Lock, ModelPin
from sparkform.spec import Host, Service

_CONTEXT_STEP = 1024
_UBATCHES = 2048, 1024, 512


def smaller_settings(
    service: Service, host: Host, lock: Lock, fits: Callable[..., bool]
) -> Iterator[str]:
    current = settings_for(service, shapes(service, lock), host.uses_gpu)
    if service.cache and fits(cache=None):
        yield "no `cache`, so that it takes only what is spare"
    steps = range(_CONTEXT_STEP, current.longest, _CONTEXT_STEP)
    if fitting := bisect_left(steps, True, key=lambda step: not fits(context=step)):
        yield f"`context: {steps[fitting - 1]}` or less"
    # An input to be embedded must fit one micro-batch, so only chat can do with less.
    sizes = (size for size in _UBATCHES if size < current.ubatch and service.task == "chat")
    if ubatch := next((size for size in sizes if fits(ubatch=size)), None):
        yield f"`ubatch: {ubatch}`, with which it reads long prompts more slowly"
    if not current.lazy and fits(args=(*service.args, "--lazy-mode", "on")):
        yield "`--lazy-mode on` at the end of `args`, which leaves its per-layer embeddings on disk"
    if is_only_a_bound(service, lock) and not service.workers:
        least = least_claims(service, host, lock, ())[-1].total
        if fits(memory=least):
            yield "the `memory` that you have seen it take, since its claim is only an upper bound"
    pin = lock.models[name := str(service.model)]
    for quant, size in sorted(pin.quants.items(), key=lambda entry: -entry[1]):
        trial = lock.model_copy(update={"models": lock.models | {name: _resized(pin, size)}})
        if size < pin.size and fits(trial):
            yield f"the quant `{quant}` of {service.model.repo} ({format_size(size)})"
            return


def _resized(pin: ModelPin, size: int) -> ModelPin:
    """Another quant of the model, whose header has not been read. Errs on the large side."""
    assert pin.shape
    # Embeddings shrink less than blocks do, and may be held twice, so they keep their size.
    blocks = sum(pin.shape.block_bytes) or 1
    scale = max(blocks + size - pin.size, 0) / blocks
    block_bytes = tuple(int(block * scale) + 1 for block in pin.shape.block_bytes)
    return pin.model_copy(
        update={"shape": pin.shape.model_copy(update={"block_bytes": block_bytes})}
    )
