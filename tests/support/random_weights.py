"""Write a GGUF model with random weights. llama-server loads it, and answers with noise."""

from functools import cache

import numpy
from gguf import GGML_QUANT_SIZES, quantize

from support import gguf_models

# A prime, so that rows repeat as seldom as possible.
TILE_BLOCKS = 262147
SPREAD = 0.02


@cache
def tile(kind):
    """Real quantised noise. Random bytes would hold NaN scales."""
    noise = numpy.random.default_rng(int(kind)).standard_normal((TILE_BLOCKS, 32), numpy.float32)
    return memoryview(quantize(SPREAD * noise, kind).tobytes())


def write_model(path, model):
    gguf_models.write_headers(path, model)
    chance = numpy.random.default_rng(0)
    with path.open("ab") as file:
        for tensor in gguf_models.tensors_of(model):
            if "norm" in tensor.name or "rope_freqs" in tensor.name:
                # At full scale, tied embeddings would only ever repeat the last token.
                scale = SPREAD if tensor.name == "output_norm.weight" else 1
                file.write(numpy.full(tensor.size // 4, scale, numpy.float32).tobytes())
            else:
                # A start of its own keeps blocks unalike, so that they pick different experts.
                start = int(chance.integers(TILE_BLOCKS)) * GGML_QUANT_SIZES[tensor.type][1]
                left = tensor.size
                while left:
                    left -= file.write(tile(tensor.type)[start : start + left])
                    start = 0
            file.write(bytes(tensor.padded_size - tensor.size))
    return path
