"""Write a model as a real GGUF header followed by a hole."""

import os

import numpy
from gguf import GGUFValueType, GGUFWriter, TokenType

from support.gguf_tensors import ALIGNMENT, tensors_of

CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def write_sparse(path, model):
    return write_shards(path, model, 1)[0]


def write_shards(path, model, count):
    """Returns the paths, named as llama-gguf-split names them."""
    tensors = tensors_of(model)
    each = -(-len(tensors) // count)
    paths = write_headers(path, model, tensors_a_shard=each if count > 1 else 0)
    if len(paths) != count:
        raise ValueError(f"{len(tensors)} tensors do not make {count} even shards")
    for number, shard in enumerate(paths):
        held = tensors[number * each : (number + 1) * each]
        os.truncate(shard, shard.stat().st_size + sum(tensor.padded_size for tensor in held))
    return paths


def write_headers(path, model, tensors_a_shard=0):
    """Each file ends where its first tensor belongs."""
    writer = GGUFWriter(path, model.architecture, split_max_tensors=tensors_a_shard)
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32}
    for key, value in model.hyperparameters.items():
        name = f"{model.architecture}.{key}"
        if key.startswith(("ple.head_", "ple.layer_")):
            writer.add_key_value(name, value, GGUFValueType.ARRAY, GGUFValueType.UINT64)
        else:
            adders.get(type(value), writer.add_array)(name, value)
    if model.architecture != "clip":
        _add_tokenizer(writer, model)
    for tensor in tensors_of(model):
        shape = tensor.dimensions[::-1]
        writer.add_tensor_info(tensor.name, shape, numpy.float32, tensor.size, tensor.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    paths = writer.format_shard_names(path)
    writer.close()
    for shard in paths:
        os.truncate(shard, -(-shard.stat().st_size // ALIGNMENT) * ALIGNMENT)
    return paths


def _add_tokenizer(writer, model):
    writer.add_token_type_count(2)
    if not model.tokenizer:
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(model.vocabulary)
        return
    special = {"<unk>": TokenType.UNKNOWN, "<s>": TokenType.CONTROL, "</s>": TokenType.CONTROL}
    tokens = special | {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)}
    tokens |= {f"▁w{index}": TokenType.NORMAL for index in range(model.vocabulary - len(tokens))}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types([int(kind) for kind in tokens.values()])
    if model.architecture == "dflash":
        writer.add_mask_token_id(0)
    writer.add_chat_template(CHAT_TEMPLATE)
