"""What a GGUF header says about a model's size, as the lock file keeps it."""

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

Scalar = int | bool | float
Hyperparameter = Scalar | tuple[Scalar, ...]

MAX_BLOCKS = 1024
# llama.cpp holds every count in 32 bits.
_MAX_COUNT = 2**32 - 1
_DRAFTER_ARCHITECTURES = {
    "draft-eagle3": "eagle3",
    "draft-dflash": "dflash",
    "draft-dspark": "dflash",
}


class Shape(BaseModel):
    """Raw facts only, so that a later release can draw better conclusions from an old lock."""

    model_config = ConfigDict(defer_build=True, frozen=True, extra="forbid", allow_inf_nan=False)

    architecture: str
    # The header's numbers and flags under "<architecture>.", without that prefix.
    hyperparameters: dict[str, Hyperparameter] = Field(default_factory=dict)
    vocabulary: NonNegativeInt = 0
    # Bytes of the tensors named "blk.N.*", by N.
    block_bytes: tuple[NonNegativeInt, ...] = Field(default=(), max_length=MAX_BLOCKS)
    # Bytes of every other tensor by name; those of a tower ("v.blk.0.*") under its first word.
    tensor_bytes: dict[str, NonNegativeInt] = Field(default_factory=dict)

    def __hash__(self) -> int:
        return hash((self.architecture, self.vocabulary, self.block_bytes))

    @property
    def blocks(self) -> int:
        return max(min(self.count("block_count"), MAX_BLOCKS), len(self.block_bytes))

    @property
    def trained_context(self) -> int | None:
        return self.count("context_length") or None

    @property
    def has_pooling(self) -> bool:
        return self.count("pooling_type") > 0

    @property
    def is_projector(self) -> bool:
        return self.architecture == "clip"

    @property
    def tied(self) -> bool:
        """Whether the input embeddings serve as the output matrix too."""
        return "token_embd.weight" in self.tensor_bytes and "output.weight" not in self.tensor_bytes

    @property
    def output_width(self) -> int:
        return self.count("embedding_length_out") or self.count("embedding_length")

    @property
    def weights(self) -> int:
        return sum(self.block_bytes) + sum(self.tensor_bytes.values())

    def can_draft(self, kind: str) -> bool:
        """Whether it has what this `--spec-type` runs."""
        if kind == "draft-mtp":
            # A header may count prediction blocks whose tensors went into a file of their own.
            return bool(self.count("nextn_predict_layers")) and len(self.block_bytes) == self.blocks
        return self.architecture == _DRAFTER_ARCHITECTURES.get(kind)

    def count(self, key: str, default: int = 0) -> int:
        """A hyperparameter as a count, whatever the file holds; of an array, the largest."""
        value = self.hyperparameters.get(key, default)
        return _as_count(max(value, default=default) if isinstance(value, tuple) else value)

    def counts(self, key: str) -> tuple[int, ...]:
        """A hyperparameter as one count a block. A short array is filled with its largest."""
        value = self.hyperparameters.get(key)
        listed = tuple(map(_as_count, value[: self.blocks])) if isinstance(value, tuple) else ()
        return listed + (self.count(key),) * (self.blocks - len(listed))


def _as_count(value: Scalar) -> int:
    return min(max(int(value), 0), _MAX_COUNT)
