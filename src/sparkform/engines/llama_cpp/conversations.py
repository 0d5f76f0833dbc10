"""What it costs llama-server to keep a conversation between its turns, and how it should."""

from dataclasses import replace

from sparkform.engines.llama_cpp.cache import checkpoint_bytes, kv_bytes
from sparkform.engines.llama_cpp.drafting import drafting
from sparkform.engines.llama_cpp.layers import layers_of
from sparkform.engines.llama_cpp.settings import Settings
from sparkform.lock.shape import Shape
from sparkform.spec.scalars import MIB

# A turn makes up to three checkpoints. The one before them holds the system prompt.
_FEWEST_CHECKPOINTS, _MOST_CHECKPOINTS = 4, 32
_CHECKPOINT_ROOM = 256 * MIB
_LEAST_CHECKPOINT_STEP = 8192
# The share of a prompt that a slot must hold to be taken for it. At llama.cpp's own 0.1, a
# conversation takes the slot of any other with the same system prompt, and overwrites it.
SIMILARITY = 0.8


def parked_bytes(shape: Shape, settings: Settings, draft: Shape | None, tokens: int) -> int:
    """The most that a conversation of this length takes in the prompt cache."""
    one = replace(settings, context=tokens, slots=1, unified=True)
    main = [layer for layer in layers_of(shape, one.flash_attention) if layer.in_main]
    whole = kv_bytes([layer for layer in main if one.swa_full or not layer.slides], one)
    state, drafted = _state_bytes(shape, one), drafting(shape, one, draft, 1).checkpoint
    checkpoints = one.checkpoints * (state + drafted) if state else 0
    # Each cell is saved with its position, and each layer with its type.
    return whole + state + drafted + checkpoints + 32 * tokens + 64 * len(main)


def checkpoints_for(shape: Shape, settings: Settings, draft: Shape | None) -> int:
    one = replace(settings, context=settings.longest, slots=1, unified=True)
    size = _state_bytes(shape, one) + drafting(shape, one, draft, 1).checkpoint
    return max(_FEWEST_CHECKPOINTS, min(_CHECKPOINT_ROOM // max(size, 1), _MOST_CHECKPOINTS))


def checkpoint_step(settings: Settings) -> int:
    """Space them so that a long conversation never pushes out the one at its system prompt."""
    between = max(settings.checkpoints - _FEWEST_CHECKPOINTS, 1)
    return max(-(-settings.longest // between), _LEAST_CHECKPOINT_STEP)


def _state_bytes(shape: Shape, one: Settings) -> int:
    layers = layers_of(shape, one.flash_attention)
    return checkpoint_bytes([layer for layer in layers if layer.in_main], one)
