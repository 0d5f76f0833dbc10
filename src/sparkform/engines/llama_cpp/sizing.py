"""A llama.cpp service's settings, and the memory that follows from them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sparkform.engines.claim import Claim
from sparkform.engines.llama_cpp import flags, memory
from sparkform.engines.llama_cpp.architectures import KNOWN, Architecture
from sparkform.engines.llama_cpp.cache import sliding_cell_bytes
from sparkform.engines.llama_cpp.drafters import part_of
from sparkform.engines.llama_cpp.layers import layers_of
from sparkform.engines.llama_cpp.settings import Settings, padded
from sparkform.engines.llama_cpp.weights import table_bytes
from sparkform.lock.pins import Lock
from sparkform.lock.shape import Shape
from sparkform.spec import Host, Service
from sparkform.spec.scalars import GIB, MIB
from sparkform.spec.sizes import Sizes

# An input to be embedded must fit one micro-batch, whose cost grows with the vocabulary.
DEFAULT_CONTEXT = {"chat": 32768, "embed": 2048, "rerank": 2048}
UNREAD_CONTEXT = 8192
# What a chat service has before it takes spare memory.
PROMPT_CACHE = 4 * GIB
CHECKPOINTS = 2
# A sliding-window cache grows with the micro-batch, and every generated token reads all of it.
# A Spark reads this much in half a millisecond.
MOST_SLIDING_GROWTH = 128 * MIB


def shapes(service: Service, lock: Lock) -> dict[str, Shape]:
    pins = {key: lock.model(m, part_of(service, key)) for key, m in service.models.items()}
    return {key: pin.shape for key, pin in pins.items() if pin and pin.shape}


def rests_on_memory(service: Service, known: Mapping[str, Shape]) -> bool:
    """Whether only the owner's `memory` says what it takes."""
    if known.keys() != service.models.keys() or flags.has_uncounted(service):
        return True
    return bool(service.memory) and known["model"].architecture not in KNOWN


def sizes_of(service: Service, known: Mapping[str, Shape], gpu: bool) -> Sizes:
    return service.sizes or least_sizes(service, known, gpu)


def least_sizes(service: Service, known: Mapping[str, Shape], gpu: bool) -> Sizes:
    """One slot, since each takes a whole context."""
    trained = shape.trained_context if (shape := known.get("model")) else None
    context = service.context or min(DEFAULT_CONTEXT[service.task], trained or UNREAD_CONTEXT)
    if trained and not flags.may_stretch_context(service):
        context = min(context, trained)
    if service.task != "chat":
        is_vouched = service.cache is not None and rests_on_memory(service, known)
        return Sizes(context, service.slots if is_vouched else 1, 0, 0)
    cache = flags.counted(service).get("prompt_cache", service.cache)
    sizes = Sizes(context, 1, cache or 0, CHECKPOINTS)
    if service.cache is not None and rests_on_memory(service, known):
        # With `cache`, an owner says that `memory` covers all three sizes.
        return sizes._replace(slots=service.slots)
    if cache is None and shape:
        # Room for two whole contexts, or a request for a title would cost a conversation.
        state = memory.claim(shape, settings_for(service.with_sizes(sizes), known, gpu))
        room = -(-2 * (state.kv + state.recurrent) // MIB) * MIB
        return sizes._replace(cache=min(room, PROMPT_CACHE))
    return sizes


def settings_for(service: Service, known: Mapping[str, Shape], gpu: bool) -> Settings:
    sizes, shape = sizes_of(service, known, gpu), known.get("model")
    is_chat = service.task == "chat"
    ubatch = service.ubatch or (
        min(sizes.context, _chat_ubatch(service, shape, gpu)) if is_chat else sizes.context
    )
    settings = Settings(
        context=sizes.slots * padded(sizes.context) if sizes.slots > 1 else sizes.context,
        slots=sizes.slots,
        ubatch=ubatch,
        batch=max(ubatch, 2048) if is_chat else ubatch,
        # Some builds turn one slot into four, unless they are told that it has the whole pool.
        # Separate pools cut inputs of unequal length apart, which changes their embeddings.
        unified=sizes.slots == 1 or not is_chat,
        cache_type_k=service.kv_cache_type,
        cache_type_v=service.kv_cache_type,
        prompt_cache=sizes.cache,
        checkpoints=sizes.checkpoints,
        embeddings=not is_chat,
        lazy=bool(shape and KNOWN.get(shape.architecture, Architecture()).is_lazy),
        gpu=gpu,
        # They speed up checkpoints, and come out of spare memory with the further ones.
        huge_pages=gpu and sizes.checkpoints > CHECKPOINTS,
    )
    return replace(settings, **flags.counted(service))


def _chat_ubatch(service: Service, shape: Shape | None, gpu: bool) -> int:
    """The best published Spark results use 2048. docs/project/gpu.md has the reasons."""
    if not gpu:
        return 512
    # An image may have to fit one micro-batch.
    if shape and not service.mmproj:
        cell = sliding_cell_bytes(layers_of(shape, True))
        if (2048 - 512) * cell > MOST_SLIDING_GROWTH:
            return 1024
    return 2048


def computed_claims(service: Service, host: Host, lock: Lock, layers: Sequence[int]) -> list[Claim]:
    known = shapes(service, lock)
    if not (shape := known.get("model")):
        pin = lock.model(service.model)
        return [Claim(weights=pin.size if pin else 0)]
    settings = settings_for(service, known, host.uses_gpu)
    layers = layers or (shape.blocks + 1,)
    return memory.split_claims(
        shape, settings, layers, projector=known.get("mmproj"), draft=known.get("draft")
    )


def is_only_a_bound(service: Service, lock: Lock) -> bool:
    shape = shapes(service, lock).get("model")
    return shape is not None and shape.architecture not in KNOWN


def least_claims(service: Service, host: Host, lock: Lock, layers: Sequence[int]) -> list[Claim]:
    """Give the parts that are certain, below which no `memory` can stand."""
    claims = computed_claims(service, host, lock, layers)
    if not is_only_a_bound(service, lock):
        return claims
    known = shapes(service, lock)
    *workers, head = (Claim(c.weights, projector=c.projector, overhead=c.overhead) for c in claims)
    on_disk = table_bytes(known["model"]) if flags.counted(service).get("lazy") else 0
    draft = known["draft"].weights if "draft" in known else 0
    return [*workers, replace(head, weights=head.weights - on_disk, draft=draft)]


def dense_bytes(shape: Shape) -> int | None:
    """Count what is read for each token. None for a mixture of experts, which reads only some."""
    if shape.count("expert_count") > 1:
        return None
    looked_up = ["per_layer_token_embd.weight", *(() if shape.tied else ["token_embd.weight"])]
    return shape.weights - sum(shape.tensor_bytes.get(name, 0) for name in looked_up)
