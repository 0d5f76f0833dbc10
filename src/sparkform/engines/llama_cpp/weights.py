"""Which tensors llama.cpp puts on the device that holds a run of layers."""

from sparkform.engines.llama_cpp.architectures import KNOWN, Architecture
from sparkform.engines.llama_cpp.settings import Settings
from sparkform.lock.shape import Shape

_INPUTS = {"token_embd", "token_types", "position_embd", "per_layer_token_embd"}
_OUTPUTS = {"output", "output_norm", "cls", "dense_2", "dense_3"}


def table_bytes(shape: Shape) -> int:
    """Its per-layer embeddings, of which a token reads only a few rows."""
    return shape.tensor_bytes.get("per_layer_token_embd.weight", 0)


def left_on_disk(shape: Shape, settings: Settings) -> int:
    """What is mapped and not loaded. The kernel can take back the rows that it has read."""
    can_be_lazy = KNOWN.get(shape.architecture, Architecture()).can_be_lazy
    return table_bytes(shape) if settings.lazy and can_be_lazy else 0


def weight_bytes(shape: Shape, held: range, *, inputs: bool) -> int:
    """`held` counts the output as the layer after the last block; `inputs` is the head's."""
    has_output = shape.blocks in held
    total = sum(shape.block_bytes[held.start : held.stop])
    for name, size in shape.tensor_bytes.items():
        word = name.partition(".")[0]
        if word in _INPUTS:
            total += size * inputs
        elif word in _OUTPUTS:
            total += size * has_output
        elif held or inputs:
            # Some of the rest, such as RoPE factors, are copied to every device.
            total += size
    has_matrix = KNOWN.get(shape.architecture, Architecture()).has_output_matrix
    if has_output and shape.tied and has_matrix:
        total += shape.tensor_bytes["token_embd.weight"]
    return total
