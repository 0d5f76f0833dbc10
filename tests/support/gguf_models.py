"""GGUF models that llama.cpp accepts, with the dimensions of their namesakes.

write_sparse(tmp_path / "gemma-Q4_0.gguf", GEMMA_4_31B)   # 17 GB long, 50 kB on disk
write_shards(tmp_path / "tiny-Q8_0.gguf", TINY, 3)        # tiny-Q8_0-00001-of-00003.gguf, ...
"""

from dataclasses import dataclass, field, replace

from support.gguf_files import CHAT_TEMPLATE as CHAT_TEMPLATE
from support.gguf_files import write_headers as write_headers
from support.gguf_files import write_shards as write_shards
from support.gguf_files import write_sparse as write_sparse
from support.gguf_tensors import ALIGNMENT as ALIGNMENT
from support.gguf_tensors import DELTA_NETS as DELTA_NETS
from support.gguf_tensors import ENCODERS as ENCODERS
from support.gguf_tensors import GEMMAS as GEMMAS
from support.gguf_tensors import LATENT as LATENT
from support.gguf_tensors import NEMOTRONS as NEMOTRONS
from support.gguf_tensors import Tensor as Tensor
from support.gguf_tensors import tensors_of as tensors_of


@dataclass(frozen=True)
class Model:
    architecture: str
    hyperparameters: dict
    vocabulary: int = 512
    quant: str = "Q8_0"
    # Types that differ from `quant`, by a part of the tensor's name.
    quants: dict = field(default_factory=dict)
    tied: bool = False
    # llama-server needs a tokenizer. Without one a header is a few kB and quick to write.
    tokenizer: bool = False

    def but(self, hyperparameters=None, **fields):
        merged = self.hyperparameters | (hyperparameters or {})
        kept = {key: value for key, value in merged.items() if value is not None}
        return replace(self, hyperparameters=kept, **fields)

    def cut_to(self, blocks):
        """The same model with only its first blocks."""
        total = self.hyperparameters["block_count"]
        arrays = {
            key: value[:blocks]
            for key, value in self.hyperparameters.items()
            if isinstance(value, list) and len(value) == total
        }
        return self.but(arrays | {"block_count": blocks})


def transformer(architecture, blocks, width, hidden, heads, kv_heads, size=None, **fields):
    hyperparameters = {
        "block_count": blocks,
        "context_length": 131072,
        "embedding_length": width,
        "feed_forward_length": hidden,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": size,
        "attention.value_length": size,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.layer_norm_epsilon": 1e-6,
    }
    return Model(architecture, hyperparameters, **fields).but()


def experts(count, used, hidden, shared=None):
    return {
        "expert_count": count,
        "expert_used_count": used,
        "expert_feed_forward_length": hidden,
        "expert_shared_feed_forward_length": shared,
    }


def state_space(inner, size, groups, heads):
    return {
        "ssm.conv_kernel": 4,
        "ssm.inner_size": inner,
        "ssm.state_size": size,
        "ssm.group_count": groups,
        "ssm.time_step_rank": heads,
    }


def gemma_4(blocks, width, hidden, heads, full_kv_heads, sliding_kv_heads, window):
    sliding = [block % 6 < 5 for block in range(blocks)]
    kv_heads = [sliding_kv_heads if slides else full_kv_heads for slides in sliding]
    return transformer("gemma4", blocks, width, hidden, heads, kv_heads, 512).but(
        {
            "context_length": 262144,
            "attention.sliding_window": window,
            "attention.sliding_window_pattern": sliding,
            "attention.key_length_swa": 256,
            "attention.value_length_swa": 256,
            "rope.dimension_count": 512,
            "rope.dimension_count_swa": 256,
            "embedding_length_per_layer_input": 0,
            "final_logit_softcapping": 30.0,
        },
        vocabulary=262144,
        quant="Q4_0",
        quants={"token_embd": "Q6_K"},
        tied=True,
    )


def drafter(kind, model, blocks=1):
    """An EAGLE-3, DFlash or DSpark drafter for `model`, as wide as it is."""
    width, total = (model.hyperparameters[key] for key in ("embedding_length", "block_count"))
    heads, architecture = max(width // 128, 2), "eagle3" if kind == "eagle3" else "dflash"
    made = transformer(architecture, blocks, width, 2 * width, heads, 2, 128)
    keys = {"target_layers": [1, total // 2, total - 2], "target_hidden_size": width}
    keys |= {"markov_rank": 32, "block_size": 8} if kind == "dspark" else {}
    return made.but(keys, vocabulary=model.vocabulary, tokenizer=model.tokenizer)


def nemotron(layout, width, expert):
    """`layout` has a letter a block: M for Mamba, * for attention, E for feed-forward."""
    hidden = [expert * (letter == "E") for letter in layout]
    kv_heads = [2 * (letter == "*") for letter in layout]
    return transformer("nemotron_h_moe", len(layout), width, hidden, 32, kv_heads, 128).but(
        experts(128, 6, expert, 2 * expert)
        | state_space(4096, 128, 8, 64)
        | {"context_length": 1048576},
        vocabulary=131072,
    )


GEMMA_4_31B = gemma_4(60, 5376, 21504, 32, 4, 16, 1024)
GEMMA_4_31B_ASSISTANT = GEMMA_4_31B.cut_to(6).but(
    {"embedding_length": 1024, "embedding_length_out": 5376, "nextn_predict_layers": 6},
    architecture="gemma4-assistant",
)
GEMMA_4_26B_A4B = gemma_4(30, 2816, 2112, 16, 2, 8, 1024).but(experts(128, 8, 704))
GEMMA_4_E4B = gemma_4(42, 2560, 10240, 8, 2, 2, 512).but(
    {
        "context_length": 131072,
        "attention.shared_kv_layers": 18,
        "embedding_length_per_layer_input": 256,
    },
    quant="Q8_0",
    quants={"per_layer_model_proj": "BF16"},
)
GPT_OSS_120B = transformer("gpt-oss", 36, 2880, 2880, 64, 8, 64, vocabulary=201088).but(
    experts(128, 4, 2880) | {"attention.sliding_window": 128}, quants={"_exps": "MXFP4"}
)
NEMOTRON_3_NANO = nemotron("MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME", 2688, 1856)
QWEN_3_5_27B = transformer("qwen35", 64, 5120, 17408, 24, 4, 256, vocabulary=248320).but(
    state_space(6144, 128, 16, 48)
    | {
        "full_attention_interval": 4,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
    }
)
# 103.7 GiB, of which 26.8 are n-gram embeddings.
QWEN_4_EXP = QWEN_3_5_27B.but(
    experts(512, 10, 640, 640)
    | {
        "block_count": 48,
        "context_length": 262144,
        "embedding_length": 2560,
        "feed_forward_length": None,
        "attention.head_count_kv": 2,
        "attention.compress_ratios": [0, 0, 0, 4] * 12,
        "attention.indexer.head_count": 4,
        "attention.indexer.key_length": 128,
        "attention.indexer.top_k": 2048,
        "hyper_connection.count": 4,
        "hyper_connection.low_rank": 320,
        "embedding_length_per_layer_input": 160,
        "ple.layers": [1],
        "ple.ngram_size": 3,
        "ple.heads_per_ngram": 8,
        "ple.conv_kernel": 4,
        "ple.eos_token_id": 2,
        "ple.layer_multipliers": [3, 5, 7],
        "ple.head_offsets": [20_000_000 * head for head in range(16)],
        "ple.head_vocab_sizes": [20_000_000] * 16,
    },
    architecture="qwen4exp",
    quants={"per_layer_token_embd": "IQ4_NL", "down_exps": "Q5_1", "_exps": "Q4_K"}
    | dict.fromkeys(("attn_qkv", "attn_gate", "attn_output"), "BF16"),
)
GLM_4_7_FLASH = transformer("deepseek2", 47, 2048, 10240, 20, 1, 576, vocabulary=154880).but(
    experts(64, 4, 1536)
    | {
        "expert_shared_count": 1,
        "leading_dense_block_count": 1,
        "attention.value_length": 512,
        "attention.key_length_mla": 256,
        "attention.value_length_mla": 256,
        "attention.q_lora_rank": 768,
        "attention.kv_lora_rank": 512,
        "rope.dimension_count": 64,
    }
)
QWEN_3_0_6B = transformer("qwen3", 28, 1024, 3072, 16, 8, 128, vocabulary=151936, tied=True)
GRANITE_EMBEDDING = transformer("modern-bert", 22, 768, 1152, 12, 12, vocabulary=50368).but(
    {
        "context_length": 8192,
        "attention.sliding_window": 128,
        "attention.causal": False,
        "pooling_type": 2,
    },
    quant="BF16",
)
PROJECTOR = Model(
    "clip",
    {
        "has_vision_encoder": True,
        "vision.block_count": 27,
        "vision.embedding_length": 1152,
        "vision.feed_forward_length": 4304,
        "vision.attention.head_count": 16,
    },
    quant="BF16",
)

# Under 1 MB each.
TINY = transformer("llama", 4, 64, 128, 2, 1, tokenizer=True).but({"context_length": 32768})
TINY_ENCODER = transformer("bert", 2, 64, 128, 2, 2, tokenizer=True).but(
    {"context_length": 512, "attention.causal": False, "pooling_type": 1}
)
TINY_PROJECTOR = PROJECTOR.but(
    {"vision.block_count": 2, "vision.embedding_length": 64, "vision.feed_forward_length": 128}
)
