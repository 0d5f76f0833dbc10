"""What each block of a model remembers, after llama.cpp's `llama_model::create_memory`."""

from dataclasses import dataclass
from functools import lru_cache

from sparkform.engines.llama_cpp.architectures import KNOWN, Architecture, Recurrence
from sparkform.lock.shape import Shape

# Windows that llama.cpp assumes, whatever the header says, for architectures outside KNOWN.
_BUILT_IN_WINDOWS = {"exaone-moe": 128, "exaone4": 4096, "llama4": 8192, "smallthinker": 4096}


@dataclass(frozen=True)
class Layer:
    # Values cached for each token.
    key: int = 0
    value: int = 0
    # The tokens that a checkpoint saves, and whether the cache shrinks to them.
    window: int = 0
    slides: bool = False
    # 32-bit values of recurrent state for each slot.
    state: int = 0
    # The block whose cache this one reads.
    source: int | None = None
    # Multi-token prediction (MTP) blocks run in the draft's context, not in the main one.
    in_main: bool = True
    predicts: bool = False


@lru_cache(maxsize=256)
def layers_of(shape: Shape, flash_attention: bool) -> tuple[Layer, ...]:
    """One Layer a block: exact for a known architecture, an upper bound for any other."""
    architecture = KNOWN.get(shape.architecture)
    if architecture is None:
        return _upper_bound(shape, flash_attention)
    if architecture.encoder or architecture.borrows_cache:
        return (Layer(predicts=architecture.borrows_cache),) * shape.blocks
    return _exact(shape, architecture, flash_attention)


def head_sizes(shape: Shape, sliding: bool = False) -> tuple[int, int]:
    heads = next(filter(None, shape.counts("attention.head_count")), 0)
    default = shape.count("embedding_length") // heads if heads else 0
    key = shape.count("attention.key_length", default)
    value = shape.count("attention.value_length", default)
    if sliding:
        key = shape.count("attention.key_length_swa", key)
        value = shape.count("attention.value_length_swa", value)
    return key, value


def _exact(shape: Shape, architecture: Architecture, flash_attention: bool) -> tuple[Layer, ...]:
    trunk = _trunk_blocks(shape)
    window = shape.count("attention.sliding_window", architecture.default_window)
    sliding = _sliding(shape, architecture) if window else [False] * shape.blocks
    recurrent = _recurrent(shape, architecture.recurrence)
    sizes = {slides: head_sizes(shape, slides) for slides in (False, True)}
    kv_heads = _kv_heads(shape)
    keys = [heads * sizes[slides][0] for heads, slides in zip(kv_heads, sliding, strict=True)]
    values = [heads * sizes[slides][1] for heads, slides in zip(kv_heads, sliding, strict=True)]
    if architecture.latent_attention and shape.count("attention.key_length_mla"):
        values = [0] * shape.blocks
    shared = shape.count("attention.shared_kv_layers") if architecture.shares_last_blocks else 0
    owners = shape.blocks - shared
    # Nemotron-H blocks do one job each, so one that feeds forward caches nothing.
    single_job = architecture.recurrence is Recurrence.WITHOUT_KV_HEADS_OR_FEED_FORWARD
    feed_forward = shape.counts("feed_forward_length")
    # Without flash attention V is stored transposed, in rows as wide as the widest block's.
    least_value = 0 if flash_attention else max(values, default=0)

    index_key = shape.count("attention.indexer.key_length") if architecture.sparse_attention else 0
    with_ngrams = shape.hyperparameters.get("ple.layers")

    def layer(block: int) -> Layer:
        if block < trunk and recurrent[block]:
            has_ngrams = isinstance(with_ngrams, tuple) and block in with_ngrams
            return Layer(state=_state_space(shape) + (_ngram_history(shape) if has_ngrams else 0))
        if block >= owners >= 2:
            return Layer(source=owners - (2 if sliding[block] else 1))
        return Layer(
            key=keys[block] + index_key,
            value=max(values[block], least_value),
            window=window if sliding[block] else 0,
            slides=sliding[block],
            in_main=not feed_forward[block] if single_job else block < trunk or not trunk,
            predicts=block >= trunk,
        )

    return tuple(map(layer, range(shape.blocks)))


def _upper_bound(shape: Shape, flash_attention: bool) -> tuple[Layer, ...]:
    """Every block attends to the whole context at the widest head size, and is recurrent too."""
    (key, value), (sliding_key, sliding_value) = head_sizes(shape), head_sizes(shape, True)
    key = max(key, sliding_key)
    value = max(value, sliding_value, shape.count("attention.kv_lora_rank"))
    kv_heads = _kv_heads(shape)
    widest = max(kv_heads, default=0)
    # Sparse attention caches up to three indexer keys a token, and one more V.
    index_key = 3 * shape.count("attention.indexer.key_length")
    loops = max(shape.count("num_loops"), 1)
    window = shape.count("attention.sliding_window")
    owners = shape.blocks - shape.count("attention.shared_kv_layers")
    trunk, state = _trunk_blocks(shape), _largest_state(shape)
    value_heads = kv_heads if flash_attention else (widest,) * shape.blocks
    return tuple(
        Layer(
            key=loops * (kv_heads[block] * key + index_key),
            value=loops * (value_heads[block] + bool(index_key)) * value,
            window=max(window, _BUILT_IN_WINDOWS.get(shape.architecture, 0)),
            state=loops * state,
            source=owners - 2 if block >= owners >= 2 else None,
            predicts=block >= trunk,
        )
        for block in range(shape.blocks)
    )


def _trunk_blocks(shape: Shape) -> int:
    return max(shape.blocks - shape.count("nextn_predict_layers"), 0)


def _kv_heads(shape: Shape) -> tuple[int, ...]:
    grouped = "attention.head_count_kv" in shape.hyperparameters
    return shape.counts("attention.head_count_kv" if grouped else "attention.head_count")


def _sliding(shape: Shape, architecture: Architecture) -> list[bool]:
    if architecture.sliding_period is None:
        return [False] * shape.blocks
    pattern = shape.hyperparameters.get("attention.sliding_window_pattern")
    if isinstance(pattern, tuple):
        return [block < len(pattern) and bool(pattern[block]) for block in range(shape.blocks)]
    period = shape.count("attention.sliding_window_pattern", architecture.sliding_period)
    trunk = _trunk_blocks(shape)
    return [
        block < trunk and (period == 0 or block % period < period - 1)
        for block in range(shape.blocks)
    ]


def _recurrent(shape: Shape, recurrence: Recurrence) -> list[bool]:
    match recurrence:
        case Recurrence.NONE:
            return [False] * shape.blocks
        case Recurrence.WITHOUT_KV_HEADS:
            return [not heads for heads in _kv_heads(shape)]
        case Recurrence.WITHOUT_KV_HEADS_OR_FEED_FORWARD:
            pairs = zip(_kv_heads(shape), shape.counts("feed_forward_length"), strict=True)
            return [not any(pair) for pair in pairs]
        case Recurrence.BETWEEN_FULL_ATTENTION:
            if "attention.recurrent_layers" in shape.hyperparameters:
                return list(map(bool, shape.counts("attention.recurrent_layers")))
            interval = max(shape.count("full_attention_interval", 4), 1)
            return [(block + 1) % interval != 0 for block in range(shape.blocks)]


def _state_space(shape: Shape) -> int:
    """The state of a Mamba or gated delta-net block: convolution history and a matrix."""
    inner, size = shape.count("ssm.inner_size"), shape.count("ssm.state_size")
    history = max(shape.count("ssm.conv_kernel") - 1, 0)
    return history * (inner + 2 * shape.count("ssm.group_count") * size) + size * inner


def _largest_state(shape: Shape) -> int:
    """The sum of every kind of recurrent state that the header has keys for."""
    count = shape.count
    width, heads = count("embedding_length"), count("attention.head_count")
    key = head_sizes(shape)[0]
    state = _state_space(shape) + width * count("shortconv.l_cache")
    if rwkv := count("wkv.head_size"):
        state += width * (rwkv + count("token_shift_count", 2))
    if delta := count("kda.head_dim"):
        state += heads * delta * (delta + 3 * max(count("ssm.conv_kernel"), 4))
    if ratio := count("attention.compress_ratios"):
        state += 2 * max(ratio, 32) * key
    # Linear attention has no keys of its own; all that shows is that some blocks differ.
    mixed = count("full_attention_interval") or count("attention.recurrent_layers")
    if not state and (mixed or 0 in _kv_heads(shape) or shape.architecture == "minimax-01"):
        state = heads * key * key
    return state + _ngram_history(shape)


def _ngram_history(shape: Shape) -> int:
    """The convolution history of a block that adds n-gram embeddings."""
    steps = max(shape.count("ple.conv_kernel") - 1, 0) * shape.count("ple.ngram_size")
    return steps * max(shape.count("hyper_connection.count"), 1) * shape.count("embedding_length")
