"""What llama.cpp knows about an architecture that its GGUF header does not say.

An architecture is listed only if tests/lab/test_memory_sweep.py checks it against llama.cpp.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto


class Recurrence(Enum):
    """Which blocks keep a fixed state in place of a KV cache."""

    NONE = auto()
    WITHOUT_KV_HEADS = auto()
    WITHOUT_KV_HEADS_OR_FEED_FORWARD = auto()
    BETWEEN_FULL_ATTENTION = auto()


@dataclass(frozen=True)
class Architecture:
    # All but the last of each period of blocks slide, unless the header has its own pattern.
    # None: llama.cpp ignores any window in the header.
    sliding_period: int | None = None
    default_window: int = 0
    recurrence: Recurrence = Recurrence.NONE
    # Keeps earlier states, so that rejected draft tokens can be undone.
    rolls_back: bool = False
    shares_last_blocks: bool = False
    latent_attention: bool = False
    encoder: bool = False
    has_output_matrix: bool = True
    # A draft that attends to the main model's cache.
    borrows_cache: bool = False
    # Attention picks its tokens with an indexer, which caches a key of its own.
    sparse_attention: bool = False
    # `--lazy-mode on` leaves its per-layer embeddings on disk; and whether sparkform asks for that.
    can_be_lazy: bool = False
    is_lazy: bool = False


_PLAIN = Architecture()
_BERT = Architecture(encoder=True, has_output_matrix=False)
_NEMOTRON = Architecture(recurrence=Recurrence.WITHOUT_KV_HEADS_OR_FEED_FORWARD, rolls_back=True)
_QWEN35 = Architecture(recurrence=Recurrence.BETWEEN_FULL_ATTENTION, rolls_back=True)

KNOWN = {
    "bert": _BERT,
    "deepseek2": Architecture(latent_attention=True),
    "gemma-embedding": Architecture(encoder=True),
    "gemma2": Architecture(sliding_period=2, default_window=4096),
    "gemma3": Architecture(sliding_period=6),
    "gemma4": Architecture(sliding_period=1, shares_last_blocks=True, can_be_lazy=True),
    "gemma4-assistant": Architecture(sliding_period=1, borrows_cache=True),
    "glm4moe": _PLAIN,
    "gpt-oss": Architecture(sliding_period=2),
    "granite": _PLAIN,
    "granitehybrid": Architecture(recurrence=Recurrence.WITHOUT_KV_HEADS),
    "llama": _PLAIN,
    "minimax-m2": _PLAIN,
    "mistral3": _PLAIN,
    "mistral4": Architecture(latent_attention=True),
    "modern-bert": _BERT,
    "nemotron_h": _NEMOTRON,
    "nemotron_h_moe": _NEMOTRON,
    "nomic-bert": _BERT,
    "phi3": _PLAIN,
    "qwen2": _PLAIN,
    "qwen2vl": _PLAIN,
    "qwen3": _PLAIN,
    "qwen35": _QWEN35,
    "qwen35moe": _QWEN35,
    "qwen3moe": _PLAIN,
    "qwen3next": Architecture(recurrence=Recurrence.BETWEEN_FULL_ATTENTION),
    "qwen3vl": _PLAIN,
    "qwen3vlmoe": _PLAIN,
    "qwen4exp": replace(_QWEN35, sparse_attention=True, can_be_lazy=True, is_lazy=True),
}
# These run only beside the model that they draft for.
DRAFTS_ONLY = "dflash", "eagle3", "gemma4-assistant"
