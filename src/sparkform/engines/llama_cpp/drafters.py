"""Which drafter a service asks for, and whether its models can give it."""

from collections.abc import Iterator

from sparkform.engines.llama_cpp import flags
from sparkform.engines.llama_cpp.architectures import DRAFTS_ONLY, KNOWN
from sparkform.lock.drafters import Offered, beside
from sparkform.lock.gguf_names import role_of
from sparkform.lock.pins import DRAFTERS, Lock, ModelPin, Part
from sparkform.spec import Host, Service
from sparkform.spec.problems import Invalid, KeyPath, suggest

# As in owners' figures. For the others, those have llama.cpp's own 3.
_LENGTHS = {"draft-dflash": 6}
_NGRAMS = "simple", "map-k", "map-k4v", "mod", "cache"
_TYPES = *DRAFTERS, "draft-simple", *(f"ngram-{kind}" for kind in _NGRAMS)
# llama.cpp takes no whole model as a draft whose vocabulary differs by more tokens.
_VOCABULARY_GAP = 128


def part_of(service: Service, key: str) -> Part:
    """A draft is its repository's drafter, as with llama.cpp's own `-hfd`."""
    if key != "draft":
        return "projector" if key == "mmproj" else "gguf"
    asked = _asked(service)
    return next((kind for kind in DRAFTERS if kind in asked), "gguf" if asked else "draft")


def with_drafter(service: Service, offered: Offered) -> Service:
    """`--spec-type` may choose the kind."""
    asked = [kind for kind in _asked(service) if kind.startswith("draft-")]
    if not (kind := next((kind for kind in offered if not asked or kind in asked), None)):
        return service.model_copy(update={"draft": None})
    args = [] if asked else ["--spec-type", kind]
    if kind in _LENGTHS and "draft_max" not in flags.counted(service):
        args += ["--spec-draft-n-max", str(_LENGTHS[kind])]
    draft = beside(service.model, file) if (file := offered[kind]) else None
    return service.model_copy(update={"draft": draft, "args": (*service.args, *args)})


def uses_drafter(service: Service) -> bool:
    asked = _asked(service)
    return any(kind.startswith("draft-") for kind in asked) if asked else bool(service.draft)


def objections(service: Service, lock: Lock) -> Iterator[Invalid]:
    """Refuse what would die at its start, or load a draft and never use it."""
    pin = lock.model(service.model)
    if not pin or not pin.shape:
        return
    if pin.shape.architecture in DRAFTS_ONLY:
        cause = f"{pin.files[0].name} is a drafter, which cannot answer by itself"
        yield Invalid(cause, "name it under `draft`, and its model here", at=("model",))
    elif service.draft:
        if draft := lock.model(service.draft, part_of(service, "draft")):
            yield from _to_a_draft(service, pin, draft)
    else:
        yield from _to_no_draft(service, pin)


def unknown_types(service: Service, host: Host) -> Iterator[Invalid]:
    """Only the tested commit's are known."""
    is_tested = str(host.llama_cpp_for(service)) == "default"
    for kind in (kind for kind in _asked(service) if is_tested and kind not in _TYPES):
        cause = f"llama.cpp has no `--spec-type {kind}`"
        yield Invalid(cause, suggest(kind, _TYPES), at=_place(service, kind))


def _to_no_draft(service: Service, pin: ModelPin) -> Iterator[Invalid]:
    assert pin.shape
    for kind in (kind for kind in _asked(service) if kind in (*DRAFTERS, "draft-simple")):
        if pin.shape.can_draft(kind):
            continue
        cause = f"`--spec-type {kind}` needs a drafter, and there is no `draft`"
        cause += f", nor an MTP head in {pin.files[0].name}" if kind == "draft-mtp" else ""
        named = "`draft:` with the drafter that was made for this model"
        if beside := [name for name in pin.passed_over if role_of(name) == kind]:
            model = service.model
            revision = "" if model.revision == "main" else f", revision: {model.revision}"
            named = f"`draft: {{repo: {model.repo}{revision}, files: [{beside[-1]}]}}`"
        yield Invalid(cause, f"add {named}, or remove that type", at=_place(service, kind))


def _to_a_draft(service: Service, pin: ModelPin, draft: ModelPin) -> Iterator[Invalid]:
    model, shape, name = pin.shape, draft.shape, draft.files[0].name
    # Another build may know other drafters.
    if not model or not shape or shape.architecture not in (*KNOWN, *DRAFTS_ONLY):
        return
    asked = _asked(service)
    for kind in (kind for kind in DRAFTERS if kind in asked and not shape.can_draft(kind)):
        fix = "name one under `draft`, or remove `--spec-type` to use this file as what it is"
        yield Invalid(f"{name} is no drafter for `--spec-type {kind}`", fix, at=("draft",))
    runs_as_mtp = shape.can_draft("draft-mtp") and (not asked or "draft-mtp" in asked)
    if runs_as_mtp and shape.output_width != model.output_width:
        fix = "name this model's own; for a smaller whole model, add `--spec-type draft-simple`"
        yield Invalid(f"{name} is the MTP head of another model", fix, at=("draft",))
    tapped = shape.count("target_layers")
    if tapped > model.blocks:
        cause = f"{name} reads layer {tapped}, and its model has {model.blocks}"
        yield Invalid(cause, "name the drafter that was made for this model", at=("draft",))
    is_whole = "draft-simple" in asked if asked else not any(map(shape.can_draft, DRAFTERS))
    sizes = shape.vocabulary, model.vocabulary
    if is_whole and all(sizes) and max(sizes) - min(sizes) > _VOCABULARY_GAP:
        cause = f"{name} knows {sizes[0]} tokens and its model {sizes[1]}, so it cannot draft"
        yield Invalid(cause, "name a smaller model of the same family", at=("draft",))


def _asked(service: Service) -> tuple[str, ...]:
    return tuple(kind for kind in flags.counted(service).get("speculation", ()) if kind != "none")


def _place(service: Service, kind: str) -> KeyPath:
    return next(one.at for one in flags.options_of(service) if kind in one.value.split(","))
