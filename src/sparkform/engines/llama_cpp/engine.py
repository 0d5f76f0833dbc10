"""A llama.cpp service's settings, and the memory that follows from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sparkform.engines.claim import Claim, declared_bytes
from sparkform.engines.llama_cpp import flags, memory
from sparkform.engines.llama_cpp.cache import sliding_cell_bytes
from sparkform.engines.llama_cpp.layers import layers_of
from sparkform.engines.llama_cpp.settings import Settings
from sparkform.lock.pins import Lock, part_for
from sparkform.lock.shape import Shape
from sparkform.spec import Host, Service
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import GIB, MIB, format_size

TAKES_SHARE = False
# An input to be embedded must fit one micro-batch, whose cost grows with the vocabulary.
DEFAULT_CONTEXT = {"chat": 32768, "embed": 2048, "rerank": 2048}
UNREAD_CONTEXT = 8192
# llama.cpp's own limits, 8 GiB and 32 a slot, let Gemma 4 31B grow by more than 100 GiB.
PROMPT_CACHE = 4 * GIB
CHECKPOINTS = 2
# A sliding-window cache grows with the micro-batch, and every generated token reads all of it.
# A Spark reads this much in half a millisecond.
MOST_SLIDING_GROWTH = 128 * MIB


def check(service: Service) -> Iterator[Invalid]:
    yield from flags.objections(service)
    for key, model in service.models.items():
        if model.path and service.memory is None:
            cause = "a model on the host cannot be measured from here"
            yield Invalid(cause, "add `memory:` with the most that the service takes", at=(key,))
    if service.model.path and service.workers:
        cause = "a model on the host cannot be measured, so it cannot be split"
        yield Invalid(cause, "name a repository, or a {file: PATH}", at=("model",))
    if service.draft and service.task != "chat":
        yield Invalid("only a chat service drafts", "remove `draft`", at=("draft",))


def check_models(service: Service, host: Host, lock: Lock, total: int) -> Iterator[Invalid]:
    for key, model in service.models.items():
        pin = lock.model(model, part_for(service, key))
        if pin and not pin.shape and (service.memory is None or service.workers):
            fix = "check the file; to serve it anyway on one host, declare `memory`"
            yield Invalid(
                f"{pin.files[0].name} cannot be measured: {pin.unreadable}", fix, at=(key,)
            )
            return
        if pin and pin.shape and pin.shape.is_projector != (key == "mmproj"):
            what = "a projector, not a model" if pin.shape.is_projector else "not a projector"
            yield Invalid(f"{pin.files[0].name} is {what}", "name another file", at=(key,))
            return
    shape = shapes(service, lock).get("model")
    if shape and service.workers and shape.blocks < len(service.workers):
        yield Invalid("there are more hosts than layers", "name fewer", at=("workers",))
    elif service.memory is not None and not service.workers:
        declared = declared_bytes(service.memory, total)
        needed = _computed(service, host, lock, ())[-1].total
        if declared < needed:
            cause = f"is {format_size(declared)}, but the service can take {format_size(needed)}"
            fix = "raise it or lower `context`; it is a claim, which nothing can enforce as a limit"
            yield Invalid(cause, fix, at=("memory",))


def claims(
    service: Service, host: Host, lock: Lock, total: int, layers: Sequence[int] = ()
) -> list[Claim]:
    declared = declared_bytes(service.memory, total)
    return [claim.at_least(declared) for claim in _computed(service, host, lock, layers)]


def notes(service: Service, lock: Lock) -> list[str]:
    known = shapes(service, lock)
    found = [note for shape in known.values() for note in memory.caveats(shape)]
    if known.keys() != service.models.keys():
        found.append("a model of its cannot be measured, so the claim rests on `memory`")
    elif flags.has_uncounted(service):
        found.append("a flag of its cannot be counted, so the claim rests on `memory`")
    trained = known["model"].trained_context if "model" in known else None
    if trained and service.context and service.context > trained * service.slots:
        found.append(f"the model was trained for {trained} tokens, and no request can use more")
    return found


def shapes(service: Service, lock: Lock) -> dict[str, Shape]:
    pins = {key: lock.model(m, part_for(service, key)) for key, m in service.models.items()}
    return {key: pin.shape for key, pin in pins.items() if pin and pin.shape}


def settings_for(service: Service, shape: Shape | None, gpu: bool) -> Settings:
    longest = DEFAULT_CONTEXT[service.task]
    context = service.context or min(longest, (shape and shape.trained_context) or UNREAD_CONTEXT)
    is_chat = service.task == "chat"
    ubatch = service.ubatch or (
        min(context, _chat_ubatch(service, shape, gpu)) if is_chat else context
    )
    settings = Settings(
        context=context,
        slots=service.slots,
        ubatch=ubatch,
        batch=max(ubatch, 2048) if is_chat else ubatch,
        cache_type_k=service.kv_cache_type,
        cache_type_v=service.kv_cache_type,
        checkpoints=CHECKPOINTS if is_chat else 0,
        embeddings=not is_chat,
        gpu=gpu,
    )
    if is_chat and shape:
        # Room for two whole contexts; a small model has no use for more.
        state = memory.claim(shape, settings)
        room = -(-2 * (state.kv + state.recurrent) // MIB) * MIB
        settings = replace(settings, prompt_cache=min(room, PROMPT_CACHE))
    return replace(settings, **flags.counted(service))


def _chat_ubatch(service: Service, shape: Shape | None, gpu: bool) -> int:
    """The best published Spark results use 2048. See "Defaults for speed" in docs/gpu.md."""
    if not gpu:
        return 512
    # An image may have to fit one micro-batch.
    if shape and not service.mmproj:
        cell = sliding_cell_bytes(layers_of(shape, True))
        if (2048 - 512) * cell > MOST_SLIDING_GROWTH:
            return 1024
    return 2048


def _computed(service: Service, host: Host, lock: Lock, layers: Sequence[int]) -> list[Claim]:
    known = shapes(service, lock)
    if not (shape := known.get("model")):
        pin = lock.model(service.model)
        return [Claim(weights=pin.size if pin else 0)]
    settings = settings_for(service, shape, host.uses_gpu)
    layers = layers or (shape.blocks + 1,)
    return memory.split_claims(
        shape, settings, layers, projector=known.get("mmproj"), draft=known.get("draft")
    )
