"""Bytes of KV cache, recurrent state and checkpoints for a run of layers."""

from collections.abc import Iterable

from sparkform.engines.llama_cpp.layers import Layer
from sparkform.engines.llama_cpp.settings import CACHE_BLOCK_BYTES, Settings


def kv_bytes(layers: Iterable[Layer], settings: Settings) -> int:
    cells, total = settings.cells, 0
    for layer in layers:
        held = settings.window_cells(layer.window) if layer.slides else cells
        total += held * _token_bytes(layer, settings)
    return settings.streams * total


def sliding_cell_bytes(layers: Iterable[Layer]) -> int:
    """What one more token in every sliding window takes, at f16."""
    return sum(2 * (layer.key + layer.value) for layer in layers if layer.slides)


def state_bytes(layers: Iterable[Layer], settings: Settings) -> int:
    return 4 * settings.slots * sum(layer.state for layer in layers)


def checkpoint_bytes(layers: Iterable[Layer], settings: Settings) -> int:
    """One checkpoint of every slot: what cannot be recomputed by dropping the last tokens."""
    pool, total = settings.streams * settings.cells, 0
    for layer in layers:
        total += 4 * settings.slots * layer.state
        # A full-size sliding cache needs no checkpoint, but is saved with a recurrent state.
        if layer.window and (layer.state or not settings.swa_full):
            total += min(settings.slots * layer.window, pool) * _token_bytes(layer, settings)
    return total


def _token_bytes(layer: Layer, settings: Settings) -> int:
    key = layer.key * CACHE_BLOCK_BYTES[settings.cache_type_k]
    value = layer.value * CACHE_BLOCK_BYTES[settings.cache_type_v]
    return -(-(key + value) // 32)
