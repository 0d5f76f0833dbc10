"""The memory of speculative decoding: a draft model, or the model's own MTP blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparkform.engines.llama_cpp.cache import kv_bytes, state_bytes
from sparkform.engines.llama_cpp.compute import Scratch, scratch
from sparkform.engines.llama_cpp.layers import Layer, layers_of
from sparkform.engines.llama_cpp.settings import Settings
from sparkform.engines.llama_cpp.weights import weight_bytes
from sparkform.lock.shape import Shape

_MTP = "draft-mtp"
# For these llama.cpp keeps one more recurrent state for each drafted token.
_UNDONE_IN_PLACE = {_MTP, "draft-eagle3", "draft-dflash", "draft-dspark"}


@dataclass(frozen=True)
class Drafting:
    # The speculation types in force, and the settings of the draft's context.
    kinds: tuple[str, ...]
    settings: Settings
    on_head: int = 0
    # What the draft adds to one checkpoint of every slot.
    checkpoint: int = 0
    # Set when the model's own MTP blocks draft. They stay on the device that holds them.
    mtp: Scratch | None = None

    @property
    def undo_steps(self) -> int:
        return self.settings.draft_max if _UNDONE_IN_PLACE.intersection(self.kinds) else 0

    def on_device(self, layers: Sequence[Layer], has_output: bool) -> int:
        predicting = [layer for layer in layers if layer.predicts]
        if self.mtp is None or not (predicting or has_output):
            return 0
        return kv_bytes(predicting, self.settings) + self.mtp.blocks + self.mtp.logits * has_output


def drafting(shape: Shape, settings: Settings, draft: Shape | None, copies: int) -> Drafting:
    kinds = tuple(kind for kind in settings.speculation if kind != "none")
    if draft and not kinds:
        kinds = (kind_of(draft),)
    kinds += ("ngram-mod",) if settings.default_speculation else ()
    own = replace(
        settings,
        cache_type_k=settings.draft_cache_type_k,
        cache_type_v=settings.draft_cache_type_v,
        embeddings=False,
        speculation=(),
    )
    if draft is None and _MTP not in kinds:
        return Drafting(kinds, own)
    source = draft or shape
    layers = layers_of(source, own.flash_attention)
    predicting = [layer for layer in layers if layer.predicts] if _MTP in kinds else []
    running = predicting or [layer for layer in layers if layer.in_main]
    # A cache that does not slide is saved whole in every checkpoint.
    cache = kv_bytes(running, own) + state_bytes(running, own)
    buffers = scratch(source, own, 1 if draft else copies)
    # The main model's hidden states are kept for a whole batch, for the draft to read.
    tapped = draft.hyperparameters.get("target_layers") if draft else None
    taps = len(tapped) if isinstance(tapped, tuple) else 1
    on_head = buffers.host + 3 * 4 * taps * settings.batch * shape.count("embedding_length")
    if draft is None:
        return Drafting(kinds, own, on_head, cache, mtp=buffers)
    weights = weight_bytes(draft, range(draft.blocks + 1), inputs=True)
    # EAGLE and DFlash drafts may have no vocabulary tensors, and score with the main model's.
    logits = max(buffers.logits, scratch(shape, own).logits)
    # A recurrent draft saves its state before each guess.
    on_head += weights + cache + state_bytes(running, own) + buffers.blocks + logits
    return Drafting(kinds, own, on_head, cache)


def kind_of(draft: Shape) -> str:
    """Give the type of speculation for a draft that comes without --spec-type."""
    if "markov_w1.weight" in draft.tensor_bytes:
        return "draft-dspark"
    kinds = _MTP, "draft-eagle3", "draft-dflash"
    return next((kind for kind in kinds if draft.can_draft(kind)), "draft-simple")
