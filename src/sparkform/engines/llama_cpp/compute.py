"""Upper bounds on the scratch buffers of one micro-batch.

Their exact size is a matter of graph layout, which differs by build and by backend.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from sparkform.engines.llama_cpp.architectures import KNOWN
from sparkform.engines.llama_cpp.cache import kv_bytes
from sparkform.engines.llama_cpp.layers import Layer, head_sizes, layers_of
from sparkform.engines.llama_cpp.settings import Settings, padded
from sparkform.lock.shape import Shape

# Builds before mid-2026 keep attention masks in 32 bits, later ones in 16.
_LEAST_MASK_BYTES = 4
# 4096 image tokens of 2 x 2 patches: the default limit of the Qwen-VL projectors.
IMAGE_PATCHES = 16384
# With every layer offloaded to several devices, llama.cpp pipelines this many micro-batches.
PIPELINE_COPIES = 4


@dataclass(frozen=True)
class Scratch:
    """By where it is held."""

    # On each device that runs blocks. Blocks reuse it, so their number does not matter.
    blocks: int
    # On the device with the output layer.
    logits: int
    # In the server's own memory: the graph's inputs, and the results that it reads back.
    host: int
    # Taken under load: the backend's temporaries, and the server's results for a whole batch.
    backend_growth: int
    host_growth: int


@lru_cache(maxsize=1024)
def scratch(shape: Shape, settings: Settings, copies: int = 1) -> Scratch:
    """`copies` is how many micro-batches are in flight, each with inputs of its own."""
    architecture = KNOWN.get(shape.architecture)
    encoder = bool(architecture and architecture.encoder)
    # Graphs are reserved for a whole number of tokens a slot.
    tokens = -(-min(settings.ubatch, settings.batch) // settings.slots) * settings.slots
    # An encoder attends within the micro-batch, and an unknown model may be one.
    cells = padded(tokens) if encoder else settings.cells
    if architecture is None:
        cells = max(cells, padded(tokens))

    mask_bytes = max(_LEAST_MASK_BYTES, copies * (2 if settings.flash_attention else 4))
    masks = mask_bytes * tokens * (cells + _second_mask(shape, settings, cells))
    inputs = 4 * tokens * _inputs(shape)
    scores = 4 * tokens * cells * _scored_heads(shape, settings)
    activations = 4 * tokens * _activations(shape) * (1 if architecture else 2)
    cache_copies = _cache_copies(set(layers_of(shape, settings.flash_attention)), settings)
    row = 4 * (shape.vocabulary + _width(shape))
    return Scratch(
        blocks=masks + (copies - 1) * inputs + scores + activations + cache_copies,
        # Since mid-2026 the server reserves fewer rows than this, unless it embeds.
        logits=0 if encoder else tokens * row,
        host=masks + copies * inputs + settings.slots * row,
        backend_growth=activations // 2,
        host_growth=row * (tokens if settings.embeddings else _results(settings)),
    )


def borrowed_bytes(layers: Sequence[Layer], held: range, settings: Settings) -> int:
    """A block that reads the cache of a block on another device gets a whole copy of it."""
    sources = [layer.source for layer in layers[held.start : held.stop]]
    elsewhere = [layers[block] for block in sources if block is not None and block not in held]
    return kv_bytes(elsewhere, settings)


def image_scratch(projector: Shape, settings: Settings) -> int:
    """What a projector's largest tower needs for its largest input."""

    def patch(tower: str) -> int:
        values = 6 * projector.count(f"{tower}.embedding_length")
        values += 3 * projector.count(f"{tower}.feed_forward_length")
        if not settings.flash_attention:
            values += IMAGE_PATCHES * projector.count(f"{tower}.attention.head_count")
        return values

    return 4 * IMAGE_PATCHES * max(patch("vision"), patch("audio"))


def _second_mask(shape: Shape, settings: Settings, cells: int) -> int:
    architecture = KNOWN.get(shape.architecture)
    if architecture is None or architecture.encoder:
        return cells
    window = shape.count("attention.sliding_window", architecture.default_window)
    return settings.window_cells(window) if architecture.sliding_period else 0


def _scored_heads(shape: Shape, settings: Settings) -> int:
    """Heads whose scores for every cached token are held at once."""
    # llama.cpp overrules flash attention for Grok, and for T5's position bias.
    overruled = shape.architecture == "grok" or shape.count("attention.relative_buckets_count")
    heads = 0 if settings.flash_attention and not overruled else shape.count("attention.head_count")
    if architecture := KNOWN.get(shape.architecture):
        return heads + (_indexed_heads(shape) if architecture.sparse_attention else 0)
    return 3 * heads + 2 * (shape.count("attention.indexer.head_count"))


def _indexed_heads(shape: Shape) -> int:
    """An indexer scores runs of tokens with each head, and spreads the sum over two copies."""
    run = min(filter(None, shape.counts("attention.compress_ratios")), default=1)
    return 2 + -(-(shape.count("attention.indexer.head_count") + 2) // run)


def _cache_copies(layers: Collection[Layer], settings: Settings) -> int:
    """A block works on a copy of its state, and of its cache unless that is ready to use."""
    snapshots = settings.draft_max if settings.speculation else 0
    state = 4 * settings.slots * (4 + snapshots) * max((each.state for each in layers), default=0)
    if settings.flash_attention and settings.cache_type_k == settings.cache_type_v == "f16":
        return state
    converted = replace(settings, cache_type_k="f16", cache_type_v="f16")
    # Latent attention stores no V, but reads one out of K.
    whole = (replace(layer, value=layer.value or layer.key) for layer in layers)
    return state + max((kv_bytes([layer], converted) for layer in whole), default=0)


def _results(settings: Settings) -> int:
    """Tokens whose logits one step returns."""
    drafted = (
        settings.ngram_max if kind.startswith("ngram") else settings.draft_max
        for kind in settings.speculation
    )
    return min(settings.slots * (1 + max(drafted, default=0)), settings.batch)


def _width(shape: Shape) -> int:
    return max(shape.count("embedding_length"), shape.count("embedding_length_out"))


def _inputs(shape: Shape) -> int:
    """32-bit values for each token that enter the graph."""
    per_block = shape.blocks * shape.count("embedding_length_per_layer_input")
    stacked = sum(
        map(shape.count, ("n_deepstack_layers", "hyper_connection.count", "altup.num_inputs"))
    )
    return (6 + 3 * stacked) * _width(shape) + 3 * per_block


def _activations(shape: Shape) -> int:
    """32-bit values for each token that are alive at once in the widest block."""
    count = shape.count
    head = max(*head_sizes(shape), *head_sizes(shape, sliding=True))
    attention = 4 * count("attention.head_count") * head
    mixer = 8 * (count("ssm.inner_size") + 2 * count("ssm.group_count") * count("ssm.state_size"))
    expert = count("expert_feed_forward_length") or count("feed_forward_length")
    dense = max(
        count("feed_forward_length"),
        count("expert_shared_feed_forward_length"),
        count("expert_shared_count") * expert,
    )
    routed = count("expert_used_count") * (3 * expert + 2 * _width(shape))
    feed_forward = 4 * dense + routed + 4 * count("expert_count")
    return _inputs(shape) + 2 * _width(shape) + max(attention, mixer, feed_forward)
