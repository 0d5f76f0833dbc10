"""The llama-server settings that decide how much memory it takes."""

from dataclasses import dataclass

# Bytes that 32 cached values take.
CACHE_BLOCK_BYTES = {
    "f32": 128,
    "f16": 64,
    "bf16": 64,
    "q8_0": 34,
    "q5_1": 24,
    "q5_0": 22,
    "q4_1": 20,
    "q4_0": 18,
    "iq4_nl": 18,
}
CACHE_TYPES = tuple(CACHE_BLOCK_BYTES)


@dataclass(frozen=True)
class Settings:
    # --ctx-size, which is for all slots together.
    context: int
    slots: int = 4
    ubatch: int = 512
    batch: int = 2048
    # The slots share one pool of `context` tokens; otherwise each has an equal part of it.
    unified: bool = True
    cache_type_k: str = "f16"
    cache_type_v: str = "f16"
    draft_cache_type_k: str = "f16"
    draft_cache_type_v: str = "f16"
    flash_attention: bool = True
    swa_full: bool = False
    # --cache-ram, in bytes.
    prompt_cache: int = 0
    # --ctx-checkpoints, which counts for each slot.
    checkpoints: int = 0
    # Embedding or reranking.
    embeddings: bool = False
    # The words of --spec-type.
    speculation: tuple[str, ...] = ()
    draft_max: int = 3
    # --spec-default, which adds n-grams to them; and the longest draft that any n-gram flag allows.
    default_speculation: bool = False
    ngram_max: int = 64
    # --lazy-mode on. `auto` counts as off, which is what it comes to on a GB10.
    lazy: bool = False
    # --load-mode dio.
    direct_io: bool = False
    gpu: bool = True
    # For its own heap, which a 64k-page kernel then rounds up to 512 MiB.
    huge_pages: bool = False

    def __post_init__(self) -> None:
        # llama.cpp reads 0 and -1 as "automatic" or "unlimited", which no claim can cover.
        for least, names in (
            (1, ("context", "slots", "ubatch", "batch")),
            (0, ("prompt_cache", "checkpoints", "draft_max")),
        ):
            for name in names:
                if getattr(self, name) < least:
                    raise ValueError(f"{name} is {getattr(self, name)}; expected {least} or more")
        for name in ("cache_type_k", "cache_type_v", "draft_cache_type_k", "draft_cache_type_v"):
            if getattr(self, name) not in CACHE_TYPES:
                expected = ", ".join(CACHE_TYPES)
                raise ValueError(f"{name} is {getattr(self, name)!r}; expected one of {expected}")

    @property
    def streams(self) -> int:
        return 1 if self.unified else self.slots

    @property
    def longest(self) -> int:
        """Tokens that every slot can hold at the same time."""
        return self.context // self.slots

    @property
    def cells(self) -> int:
        """Tokens that each stream of the KV cache holds."""
        return padded(max(padded(self.context) // self.streams, 1))

    def window_cells(self, window: int) -> int:
        """The same for a layer that sees only the last `window` tokens."""
        if self.swa_full:
            return self.cells
        step = min(self.ubatch, self.batch, self.context)
        return padded(min(self.cells, window * self.slots // self.streams + step))


def padded(cells: int) -> int:
    return -(-cells // 256) * 256
