"""A model of 100 kB whose every token is "Paris Tokyo".

So it passes sparkform's questions, and stands in for SmolLM2 where only serving matters.
"""

import numpy
from gguf import GGUFWriter, TokenType

_WIDTH = 32
_BLOCK = "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"


def write_parrot(path):
    tokens = {"<unk>": TokenType.UNKNOWN, "<s>": TokenType.CONTROL, "</s>": TokenType.CONTROL}
    tokens |= {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)}
    tokens["▁Paris▁Tokyo"] = TokenType.NORMAL
    writer = GGUFWriter(path, "llama")
    writer.add_block_count(blocks := 4)
    writer.add_context_length(8192)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types([int(kind) for kind in tokens.values()])
    writer.add_token_scores([0.0] * len(tokens))
    # The blocks add nothing, and only the last token's row meets what comes out of them.
    output, ones = numpy.zeros((len(tokens), _WIDTH), "f2"), numpy.ones(_WIDTH, "f4")
    output[-1] = 1
    tensors = {"token_embd": numpy.ones_like(output), "output": output, "output_norm": ones}
    for block in range(blocks):
        tensors |= {f"blk.{block}.{name}_norm": ones for name in ("attn", "ffn")}
        tensors |= {f"blk.{block}.{name}": numpy.zeros((_WIDTH, _WIDTH), "f2") for name in _BLOCK}
    for name, weights in tensors.items():
        writer.add_tensor(f"{name}.weight", weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
