"""The tensors that llama.cpp's loader asks of each architecture."""

import math
from dataclasses import dataclass

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

ALIGNMENT = 32
ENCODERS = ("bert", "nomic-bert", "modern-bert")
GEMMAS = ("gemma2", "gemma3", "gemma4", "gemma4-assistant", "gemma-embedding")
DELTA_NETS = ("qwen35", "qwen35moe", "qwen3next", "qwen4exp")
NEMOTRONS = ("nemotron_h", "nemotron_h_moe")
DRAFTERS = ("eagle3", "dflash")
LATENT = ("deepseek2", "mistral4")


@dataclass(frozen=True)
class Tensor:
    name: str
    dimensions: tuple
    type: GGMLQuantizationType

    @property
    def size(self):
        group, size = GGML_QUANT_SIZES[self.type]
        return math.prod(self.dimensions) // group * size

    @property
    def padded_size(self):
        return -(-self.size // ALIGNMENT) * ALIGNMENT


def tensors_of(model):
    if model.architecture == "clip":
        named = _tower(model)
    else:
        named = _outside_blocks(model)
        for index in range(model.hyperparameters["block_count"]):
            block = _Block(model, index).tensors()
            named |= {f"blk.{index}.{name}": sizes for name, sizes in block.items()}
    tensors = []
    for name, sizes in named.items():
        quant = next((kind for part, kind in model.quants.items() if part in name), model.quant)
        kind = GGMLQuantizationType[quant]
        exact = len(sizes) == 1 or any(part in name for part in _UNQUANTISED)
        if exact or sizes[0] % GGML_QUANT_SIZES[kind][0]:
            kind = GGMLQuantizationType.F32
        bare = name.endswith((".bias", ".scale", "ssm_a", "ssm_d"))
        tensors.append(Tensor(name if bare else f"{name}.weight", sizes, kind))
    return tensors


_UNQUANTISED = (".bias", "norm", "conv1d", "gate_inp", "token_types", "position_embd")


def _tower(model):
    width, hidden, blocks = (
        model.hyperparameters[f"vision.{key}"]
        for key in ("embedding_length", "feed_forward_length", "block_count")
    )
    block = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_out"), (width, width))
    block |= {"ffn_up": (width, hidden), "ffn_gate": (width, hidden), "ffn_down": (hidden, width)}
    named = {f"v.blk.{index}.{name}": block[name] for index in range(blocks) for name in block}
    return named | {"mm.input_projection": (width, width)}


def _outside_blocks(model):
    get, kind = model.hyperparameters.get, model.architecture
    width = get("embedding_length")
    named = {"token_embd": (width, model.vocabulary)}
    if kind in DRAFTERS:
        named |= {"output": named["token_embd"], "output_norm": (width,)}
        named["fc"] = (len(get("target_layers")) * width, width)
        if rank := get("markov_rank"):
            named |= dict.fromkeys(("markov_w1", "markov_w2"), (rank, model.vocabulary))
            named |= {"conf_proj": (width + rank, 1), "conf_proj.bias": (1,)}
        return named | ({"enc.output_norm": (width,)} if kind == "dflash" else {})
    if kind in ENCODERS:
        named["token_embd_norm"] = (width,)
    if kind in ("bert", "nomic-bert"):
        named |= {"token_embd_norm.bias": (width,), "token_types": (width, 2)}
        return named | ({"position_embd": (width, get("context_length"))} if kind == "bert" else {})
    named["output_norm"] = (width,)
    if not model.tied and kind not in ENCODERS:
        named["output"] = (width, model.vocabulary)
    if kind == "qwen4exp":
        rows = sum(get("ple.head_vocab_sizes"))
        named["per_layer_token_embd"] = (get("embedding_length_per_layer_input"), rows)
        del named["output_norm"]
        return named | _stream_mixer("output_hc", get)
    if kind.startswith("gemma4"):
        named["rope_freqs"] = (get("attention.key_length") // 2,)
    if target := get("embedding_length_out"):
        named["nextn.pre_projection"] = (2 * target, width)
        named["nextn.post_projection"] = (width, target)
    if each := get("embedding_length_per_layer_input"):
        named["per_layer_token_embd"] = (each * get("block_count"), model.vocabulary)
        named["per_layer_model_proj"] = (width, each * get("block_count"))
        named["per_layer_proj_norm"] = (each,)
    return named


def _stream_mixer(name, get):
    """It takes a norm's place in a model with several residual streams."""
    wide = get("hyper_connection.count") * get("embedding_length")
    rank = get("hyper_connection.low_rank")
    return {f"{name}_norm": (wide,), f"{name}_down": (wide, rank), f"{name}_up": (rank, wide)}


class _Block:
    def __init__(self, model, index):
        self.kind, self.index, self.values = model.architecture, index, model.hyperparameters
        self.width, self.heads = self["embedding_length"], self["attention.head_count"]
        self.predicts = index >= self["block_count"] - self["nextn_predict_layers"]

    def __getitem__(self, key):
        value = self.values.get(key, 0)
        return value[self.index] if isinstance(value, list) else value

    def vectors(self, *names):
        return dict.fromkeys(names, (self.width,))

    def tensors(self):
        if self.kind == "qwen4exp":
            return self.streams() | self.mixer() | self.feed_forward()
        named = self.norms() | self.mixer() | self.feed_forward()
        if self.kind == "eagle3":
            wide = {n: (2 * self.width, named[n][1]) for n in ("attn_q", "attn_k", "attn_v")}
            return named | wide | self.vectors("attn_norm_2")
        if self.kind == "gemma4-assistant":
            return named | {"layer_output_scale": (1,)}
        if self.predicts:
            named |= self.vectors("nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm")
            named["nextn.eh_proj"] = (2 * self.width, self.width)
        if each := self["embedding_length_per_layer_input"]:
            named |= {"inp_gate": (self.width, each), "proj": (each, self.width)}
            named |= self.vectors("post_norm")
        return named

    def streams(self):
        count, named = self["hyper_connection.count"], {}
        wide = count * self.width
        for name in ("hc_attn", "hc_ffn"):
            named |= _stream_mixer(name, self.values.get) | {f"{name}_inject": (wide, count)}
        if self.index in self.values["ple.layers"]:
            named |= {f"ple_norm_{part}": (wide,) for part in ("key", "query", "conv")}
            named |= {"ple_key": (self.width, wide), "ple_value": (self.width, self.width)}
            named["ple_conv1d"] = (self["ple.conv_kernel"], wide)
        return named

    def norms(self):
        if self.kind in ("bert", "nomic-bert"):
            names = ("attn_output_norm", "layer_output_norm")
            return self.vectors(*names, *(f"{name}.bias" for name in names))
        if self.kind in GEMMAS:
            return self.vectors("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        if self.kind in NEMOTRONS and not self.predicts:
            return self.vectors("attn_norm")
        if self.kind in ("gpt-oss", "glm4moe", *DELTA_NETS, *NEMOTRONS):
            return self.vectors("attn_norm", "post_attention_norm")
        return self.vectors("attn_norm", "ffn_norm")

    def mixer(self):
        if self.kind in LATENT:
            return self.latent_attention()
        if self.predicts:
            return self.attention()
        if self.kind in DELTA_NETS and (self.index + 1) % self["full_attention_interval"]:
            return self.delta_net()
        if self.kind in NEMOTRONS and self["feed_forward_length"]:
            return {}
        if self.kind in (*NEMOTRONS, "granitehybrid") and not self["attention.head_count_kv"]:
            return self.mamba()
        return self.attention()

    def attention(self):
        size = self["attention.key_length"] or self.width // self.heads
        if self.kind.startswith("gemma4") and self["attention.sliding_window_pattern"]:
            size = self["attention.key_length_swa"]
        query, cached = size * self.heads, size * (self["attention.head_count_kv"] or self.heads)
        named = {"attn_output": (query, self.width)}
        if self.kind in ("modern-bert", "phi3"):
            return named | {"attn_qkv": (self.width, query + 2 * cached)}
        named["attn_q"] = (self.width, query * (2 if self.kind in DELTA_NETS else 1))
        if self.kind == "gemma4-assistant":
            return named | {"attn_q_norm": (size,)}
        named |= {"attn_k": (self.width, cached), "attn_v": (self.width, cached)}
        if self.kind == "gemma4" and size == self["attention.key_length"]:
            del named["attn_v"]
        if self.kind.startswith(("qwen3", "qwen4", "gemma3", "gemma4", "gemma-", "dflash")):
            named |= {"attn_q_norm": (size,), "attn_k_norm": (size,)}
        if index := self["attention.indexer.key_length"]:
            named["indexer.q_proj"] = (self.width, index * self["attention.indexer.head_count"])
            named["indexer.k_proj"] = (self.width, index)
            named |= {"indexer.q_norm": (index,), "indexer.k_norm": (index,)}
        if self.kind == "minimax-m2":
            named |= {"attn_q_norm": (query,), "attn_k_norm": (cached,)}
        if self.kind == "gpt-oss":
            named |= {"attn_sinks": (self.heads,)} | self.vectors("attn_output.bias")
        return named

    def latent_attention(self):
        query, latent = self["attention.q_lora_rank"], self["attention.kv_lora_rank"]
        key = self["attention.key_length_mla"] or self["attention.key_length"]
        value = self["attention.value_length_mla"] or self["attention.value_length"]
        rotated = self["rope.dimension_count"]
        named = {
            "attn_q_a": (self.width, query),
            "attn_q_a_norm": (query,),
            "attn_q_b": (query, self.heads * key),
            "attn_kv_a_mqa": (self.width, latent + rotated),
            "attn_kv_a_norm": (latent,),
            "attn_output": (self.heads * value, self.width),
        }
        if not self["attention.key_length_mla"]:
            return named | {"attn_kv_b": (latent, self.heads * (key - rotated + value))}
        named["attn_k_b"] = (key - rotated, latent, self.heads)
        return named | {"attn_v_b": (latent, value, self.heads)}

    def state_space(self):
        inner, heads = self["ssm.inner_size"], self["ssm.time_step_rank"]
        mixed = inner + 2 * self["ssm.group_count"] * self["ssm.state_size"]
        named = {"ssm_conv1d": (self["ssm.conv_kernel"], mixed), "ssm_out": (inner, self.width)}
        return inner, heads, mixed, named | {"ssm_dt.bias": (heads,)}

    def mamba(self):
        inner, heads, mixed, named = self.state_space()
        groups = self["ssm.group_count"]
        named |= {"ssm_in": (self.width, inner + mixed + heads), "ssm_conv1d.bias": (mixed,)}
        return named | {
            "ssm_a": (1, heads),
            "ssm_d": (1, heads),
            "ssm_norm": (inner // groups, groups),
        }

    def delta_net(self):
        inner, heads, mixed, named = self.state_space()
        named |= {"attn_qkv": (self.width, mixed), "attn_gate": (self.width, inner)}
        named |= {"ssm_a": (heads,), "ssm_norm": (self["ssm.state_size"],)}
        if self.kind == "qwen3next":
            return named | {"ssm_ba": (self.width, 2 * heads)}
        return named | dict.fromkeys(("ssm_alpha", "ssm_beta"), (self.width, heads))

    def feed_forward(self):
        hidden, experts = self["feed_forward_length"], self["expert_count"]
        if self.kind in NEMOTRONS and not hidden:
            return {}
        if not experts or self.index < self["leading_dense_block_count"]:
            return self.matrices("", hidden)
        expert = self["expert_feed_forward_length"] or hidden
        named = self.matrices("_exps", expert, experts) | {"ffn_gate_inp": (self.width, experts)}
        shared = self["expert_shared_feed_forward_length"] or expert * self["expert_shared_count"]
        if shared:
            named |= self.matrices("_shexp", shared)
        if self.kind in DELTA_NETS:
            named |= self.vectors("ffn_gate_inp_shexp")
        if self.kind in ("glm4moe", "minimax-m2", *NEMOTRONS):
            named["exp_probs_b.bias"] = (experts,)
        if self.kind == "gpt-oss":
            named |= {f"{name}.bias": sizes[1:] for name, sizes in named.items()}
        if self.kind == "gemma4":
            named |= self.matrices("", hidden) | self.vectors("ffn_gate_inp.scale")
            named |= self.vectors("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")
        return named

    def matrices(self, suffix, hidden, *experts):
        fused = self.kind in ("phi3", "modern-bert")
        named = {
            f"ffn_up{suffix}": (self.width, hidden * (2 if fused else 1), *experts),
            f"ffn_down{suffix}": (hidden, self.width, *experts),
        }
        if not fused and self.kind not in ("bert", *NEMOTRONS):
            named[f"ffn_gate{suffix}"] = (self.width, hidden, *experts)
        return named
