"""The most memory that llama-server and its RPC workers take. See docs/project/memory-claim.md."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise

from sparkform.engines.claim import Claim
from sparkform.engines.llama_cpp.architectures import KNOWN, Architecture
from sparkform.engines.llama_cpp.cache import checkpoint_bytes, kv_bytes, state_bytes
from sparkform.engines.llama_cpp.compute import (
    IMAGE_PATCHES,
    PIPELINE_COPIES,
    borrowed_bytes,
    image_scratch,
    scratch,
)
from sparkform.engines.llama_cpp.drafting import Drafting, drafting
from sparkform.engines.llama_cpp.layers import layers_of
from sparkform.engines.llama_cpp.settings import Settings
from sparkform.engines.llama_cpp.weights import left_on_disk, weight_bytes
from sparkform.lock.shape import Shape
from sparkform.spec.scalars import MIB

# On a GB10 the use that no log shows is about 550 MiB plus 1.4% of the logged buffers.
_GPU_PROCESS = 768 * MIB
_CPU_PROCESS = 128 * MIB
_BUFFERS_PER_OVERHEAD_BYTE = 64
# The tokenizer's tables. On a GPU host the process figure has room for them.
_TOKEN_BYTES = 1024
_GPU_WARM_UP = 768 * MIB
_CPU_WARM_UP = 128 * MIB
_LARGEST_HUGE_PAGE = 512 * MIB
_DIRECT_IO_BUFFERS = 4 * 64 * MIB
# A projector warms up on a small image, and grows when it meets a large one.
_PROJECTOR_WARM_UP = 512 * MIB


def claim(
    shape: Shape, settings: Settings, *, projector: Shape | None = None, draft: Shape | None = None
) -> Claim:
    """The worst case of one llama-server that holds the whole model."""
    return _claims(shape, settings, (shape.blocks + 1,), projector, draft)[0]


def split_claims(
    shape: Shape,
    settings: Settings,
    layers: Sequence[int],
    *,
    projector: Shape | None = None,
    draft: Shape | None = None,
) -> list[Claim]:
    """One Claim for each count in `layers`: the workers in order, and the head last.

    The output counts as the last layer. A head with a GPU holds the last layers; one without
    holds the first, because llama.cpp offloads from the end.
    """
    if min(layers, default=-1) < 0 or sum(layers) != shape.blocks + 1:
        raise ValueError(f"the split {list(layers)} must share out {shape.blocks + 1} layers")
    return list(_claims(shape, settings, tuple(layers), projector, draft))


def caveats(shape: Shape) -> list[str]:
    """What the user should know before relying on the claim of a model or a projector."""
    if shape.is_projector:
        return [f"the projector's claim covers images of up to {IMAGE_PATCHES} patches"]
    if shape.architecture not in KNOWN:
        return [
            f"the architecture {shape.architecture} is unknown, so its claim is an upper bound "
            "that counts every layer as attending to the whole context"
        ]
    return []


@lru_cache(maxsize=1024)
def _claims(
    shape: Shape,
    settings: Settings,
    counts: tuple[int, ...],
    projector: Shape | None,
    draft: Shape | None,
) -> tuple[Claim, ...]:
    copies = PIPELINE_COPIES if settings.gpu and len(counts) > 1 else 1
    drafts = drafting(shape, settings, draft, copies)
    settings = replace(settings, speculation=drafts.kinds)
    *workers, head = _ranges(counts, settings.gpu)
    shares = [_device(shape, settings, held, drafts, copies, is_head=False) for held in workers]
    served = _device(shape, settings, head, drafts, copies, is_head=True)
    served = _with_server(served, shape, settings, drafts, copies)
    if projector:
        served = _with_projector(served, projector, settings)
    if settings.direct_io:
        served = _with_direct_io(served, shape)
    return tuple(_with_process(share, settings) for share in (*shares, served))


def _ranges(counts: tuple[int, ...], gpu: bool) -> list[range]:
    placed = counts if gpu else (counts[-1], *counts[:-1])
    ranges = [range(*ends) for ends in pairwise(accumulate(placed, initial=0))]
    return ranges if gpu else [*ranges[1:], ranges[0]]


def _device(
    shape: Shape, settings: Settings, held: range, drafts: Drafting, copies: int, *, is_head: bool
) -> Claim:
    every_layer = layers_of(shape, settings.flash_attention)
    layers = every_layer[held.start : held.stop]
    main = [layer for layer in layers if layer.in_main]
    rolls_back = KNOWN.get(shape.architecture, Architecture(rolls_back=True)).rolls_back
    buffers = scratch(shape, settings, copies)
    borrowed = copies * borrowed_bytes(every_layer, held, settings)
    has_output = shape.blocks in held
    on_disk = left_on_disk(shape, settings) if is_head else 0
    return Claim(
        weights=weight_bytes(shape, held, inputs=is_head) - on_disk,
        kv=kv_bytes(main, settings),
        recurrent=state_bytes(main, settings) * (1 + drafts.undo_steps * rolls_back),
        compute=buffers.blocks * bool(held) + buffers.logits * has_output + borrowed,
        draft=drafts.on_device(layers, has_output),
        growth=buffers.backend_growth * bool(held),
    )


def _with_server(
    share: Claim, shape: Shape, settings: Settings, drafts: Drafting, copies: int
) -> Claim:
    buffers = scratch(shape, settings, copies)
    main = [layer for layer in layers_of(shape, settings.flash_attention) if layer.in_main]
    saved = 0 if settings.embeddings else checkpoint_bytes(main, settings)
    # Speculation on a recurrent model saves one more, to return to when a draft is rejected.
    kept = settings.checkpoints + bool(drafts.kinds and state_bytes(main, settings))
    checkpoints = kept * (saved + drafts.checkpoint) if saved else 0
    rounding = _LARGEST_HUGE_PAGE if settings.huge_pages else 0
    return replace(
        share,
        compute=share.compute + buffers.host,
        draft=share.draft + drafts.on_head,
        overhead=rounding if settings.gpu else _TOKEN_BYTES * shape.vocabulary,
        growth=share.growth + buffers.host_growth + settings.prompt_cache + checkpoints,
    )


def _with_projector(share: Claim, projector: Shape, settings: Settings) -> Claim:
    largest = image_scratch(projector, settings)
    at_start = min(largest, _PROJECTOR_WARM_UP) if settings.flash_attention else largest
    return replace(
        share, projector=projector.weights + at_start, growth=share.growth + largest - at_start
    )


def _with_direct_io(share: Claim, shape: Shape) -> Claim:
    """A tensor may be read through a whole copy of it, before the caches and the scratch exist."""
    largest = max((*shape.block_bytes, *shape.tensor_bytes.values()), default=0)
    lacking = _DIRECT_IO_BUFFERS + largest - share.kv - share.compute
    return replace(share, overhead=share.overhead + max(lacking, 0))


def _with_process(share: Claim, settings: Settings) -> Claim:
    process = _GPU_PROCESS if settings.gpu else _CPU_PROCESS
    warm_up = _GPU_WARM_UP if settings.gpu else _CPU_WARM_UP
    return replace(
        share,
        overhead=share.overhead + process + share.at_start // _BUFFERS_PER_OVERHEAD_BYTE,
        growth=share.growth + warm_up,
    )
