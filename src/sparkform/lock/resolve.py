"""Bring a lock's models, sources and images up to date with a fleet, moving no pin unasked."""

from collections.abc import Collection, Mapping

from sparkform.lock.hub import pin_hub_model
from sparkform.lock.images import pin_image
from sparkform.lock.local import pin_local_files, pin_local_model
from sparkform.lock.pins import PARTS, ImagePin, Lock, ModelPin, SourcePin, model_key, plain_part
from sparkform.lock.selection import will_do
from sparkform.lock.source import local_source, pin_source
from sparkform.lock.uses import IMAGE, Inputs, Use, uses_of
from sparkform.spec import BadInput, Fleet, LlamaCpp, Model, Problem
from sparkform.spec.problems import Findings, Invalid, Place, suggest

_Pinned = ModelPin | SourcePin | ImagePin
MISSING = Invalid(
    "the lock file has no entry for this",
    "run `sparkform lock`, with SPARKFORM_LOCKED unset, and commit the file",
)


def resolve(
    fleet: Fleet,
    lock: Lock,
    engines: Mapping[str, Inputs],
    *,
    locked: bool = False,
    upgrade: Collection[str] | None = None,
) -> Lock:
    """`upgrade` names the pins to move; empty, it moves them all."""
    uses = [use for name in fleet.hosts for use in uses_of(name, fleet.hosts[name], engines)]
    moving = _keys_to_move(uses, upgrade)
    if locked and upgrade is not None:
        cause, fix = "no pin moves while SPARKFORM_LOCKED is set", "unset it"
        raise BadInput.at(Place(key="--upgrade"), cause, fix)
    stored: dict[str, _Pinned] = {**lock.llama_cpp, **lock.models}
    stored |= {f"{name}{IMAGE}": pin for name, pin in lock.images.items()}
    pins: dict[str, _Pinned] = {}
    findings = Findings()
    tried: set[str] = set()
    kept = {key: pin for key, pin in stored.items() if key not in moving}
    uses = [
        use.plain if use.key not in moving and _plain_will_do(use, kept) else use for use in uses
    ]
    for use in sorted(uses, key=lambda use: (not use.needed, use.beside is not None)):
        if use.key in tried:
            continue
        tried.add(use.key)
        try:
            if use.key in stored and not (use.needed and use.key in moving):
                pins[use.key] = stored[use.key]
                if use.needed:
                    _check_unchanged(use, stored[use.key])
            elif use.needed and locked:
                findings.add(fleet.problem(MISSING, *use.at))
            elif use.needed:
                pins[use.key] = _pin(use, pins, {} if use.key in moving else kept)
        except Invalid as error:
            findings.add(fleet.problem(error, *use.at))
    findings.refuse()
    sources = {key: pin for key, pin in sorted(pins.items()) if isinstance(pin, SourcePin)}
    models = {key: pin for key, pin in sorted(pins.items()) if isinstance(pin, ModelPin)}
    images = {k.removesuffix(IMAGE): p for k, p in sorted(pins.items()) if isinstance(p, ImagePin)}
    return lock.model_copy(update={"llama_cpp": sources, "models": models, "images": images})


def _keys_to_move(uses: list[Use], upgrade: Collection[str] | None) -> set[str]:
    if upgrade is None:
        return set()
    known = {name for use in uses for name in use.names}
    if unknown := set(upgrade) - known:
        place = Place(key="--upgrade")
        raise BadInput(
            Problem(place, f"`{n}` is not pinned", suggest(n, sorted(known))) for n in unknown
        )
    return {use.key for use in uses if not upgrade or use.names.intersection(upgrade)}


def _plain_will_do(use: Use, kept: dict[str, _Pinned]) -> bool:
    plain = kept.get(use.plain.key)
    if use.key in kept or not isinstance(plain, ModelPin):
        return False
    return will_do(plain, use.part, is_the_model=use.beside == use.subject)


def _pin(use: Use, pinned: dict[str, _Pinned], kept: dict[str, _Pinned]) -> _Pinned:
    if isinstance(use.subject, str):
        return pin_image(use.subject, use.host)
    if isinstance(use.subject, LlamaCpp):
        return pin_source(use.subject)
    if use.subject.file:
        return pin_local_model(use.subject.file.path, plain_part(use.part))
    # Other files of a model that is pinned come from the same commit.
    parts = (part for part in PARTS if plain_part(part) == plain_part(use.part))
    related = [pinned.get(str(use.beside)), *(kept.get(model_key(use.subject, p)) for p in parts)]
    commit = next((pin.commit for pin in related if isinstance(pin, ModelPin)), None)
    return pin_hub_model(use.subject, use.part, use.host.hub, commit)


def _check_unchanged(use: Use, pin: _Pinned) -> None:
    """A file on the controller can change under its pin. One that is absent, as in CI, cannot."""
    subject = use.subject
    if isinstance(subject, Model) and isinstance(pin, ModelPin):
        path = subject.file.path if subject.file else None
        changed = (
            path and path.exists() and pin_local_files(path, plain_part(use.part)) != pin.files
        )
        name = min(sorted(use.names), key=len)
    elif isinstance(subject, LlamaCpp):
        path, name = local_source(subject), "llama_cpp"
        changed = path and path.exists() and pin_source(subject) != pin
    else:
        return
    if changed:
        fix = f"run `sparkform lock --upgrade {name}` to use it as it is now"
        raise Invalid(f"{path} has changed since it was locked", fix)
