"""Bring a lock's models, sources and images up to date with a fleet, moving no pin unasked."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from sparkform.lock.hub import pin_hub_model
from sparkform.lock.images import pin_image
from sparkform.lock.local import pin_local_files, pin_local_model
from sparkform.lock.pins import ImagePin, Lock, ModelPin, Part, SourcePin, model_key
from sparkform.lock.source import local_source, pin_source
from sparkform.spec import BadInput, Fleet, Host, LlamaCpp, Model, Problem, Service
from sparkform.spec.image import is_local
from sparkform.spec.problems import Findings, Invalid, KeyPath, Place, suggest

# Keeps an image apart from a model of the same name.
_IMAGE = " (image)"
_SECTIONS = {Model: "models", LlamaCpp: "llama_cpp", str: "images"}
_Pinned = ModelPin | SourcePin | ImagePin
MISSING = Invalid(
    "the lock file has no entry for this",
    "run `sparkform lock`, with SPARKFORM_LOCKED unset, and commit the file",
)


class Inputs(Protocol):
    """What an engine needs to have pinned."""

    def part(self, key: str) -> Part:
        """What it takes from the model that a service's `key` names."""

    def build_source(self, service: Service, host: Host) -> LlamaCpp | None:
        """What is built on the host for it, if anything."""


@dataclass(frozen=True)
class _Use:
    """One place where the fleet names something that can move."""

    # Text is an image's name.
    subject: Model | LlamaCpp | str
    part: Part
    host: Host
    at: KeyPath
    # What `lock --upgrade` may call it.
    names: frozenset[str]
    needed: bool = True
    # The weights that a projector shares its repository with, and so its commit.
    beside: Model | None = None

    @property
    def key(self) -> str:
        subject = self.subject
        if isinstance(subject, str):
            return f"{subject}{_IMAGE}"
        return model_key(subject, self.part) if isinstance(subject, Model) else str(subject)


def resolve(
    fleet: Fleet,
    lock: Lock,
    engines: Mapping[str, Inputs],
    *,
    locked: bool = False,
    upgrade: Collection[str] | None = None,
) -> Lock:
    """`upgrade` names the pins to move; empty, it moves them all."""
    uses = [use for name in fleet.hosts for use in _uses(name, fleet.hosts[name], engines)]
    moving = _keys_to_move(uses, upgrade)
    if locked and upgrade is not None:
        cause, fix = "no pin moves while SPARKFORM_LOCKED is set", "unset it"
        raise BadInput.at(Place(key="--upgrade"), cause, fix)
    stored: dict[str, _Pinned] = {**lock.llama_cpp, **lock.models}
    stored |= {f"{name}{_IMAGE}": pin for name, pin in lock.images.items()}
    pins: dict[str, _Pinned] = {}
    findings = Findings()
    tried: set[str] = set()
    for use in sorted(uses, key=lambda use: (not use.needed, use.part == "projector")):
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
                pins[use.key] = _pin(use, pins)
        except Invalid as error:
            findings.add(fleet.problem(error, *use.at))
    findings.refuse()
    sources = {key: pin for key, pin in sorted(pins.items()) if isinstance(pin, SourcePin)}
    models = {key: pin for key, pin in sorted(pins.items()) if isinstance(pin, ModelPin)}
    images = {k.removesuffix(_IMAGE): p for k, p in sorted(pins.items()) if isinstance(p, ImagePin)}
    return lock.model_copy(update={"llama_cpp": sources, "models": models, "images": images})


def upgrade_names(fleet: Fleet, engines: Mapping[str, Inputs]) -> dict[tuple[str, str], list[str]]:
    """Give what `--upgrade` may call each pin, by section and key. The narrowest name is first."""
    names: dict[tuple[str, str], set[str]] = {}
    for name, host in fleet.hosts.items():
        for use in _uses(name, host, engines):
            section = _SECTIONS[type(use.subject)]
            names.setdefault((section, use.key.removesuffix(_IMAGE)), set()).update(use.names)
    reach = Counter(name for called in names.values() for name in called)
    return {
        key: sorted(called, key=lambda name: (reach[name], name != key[1], name))
        for key, called in names.items()
    }


def _uses(name: str, host: Host, engines: Mapping[str, Inputs]) -> Iterator[_Use]:
    by_model: dict[Model, list[str]] = {}
    for alias, known in host.models.items():
        by_model.setdefault(known, []).append(alias)

    def aliases(model: Model) -> list[str]:
        return by_model.get(model, [])

    def model_use(model: Model, part: Part, at: KeyPath) -> _Use:
        known_as = aliases(model)
        at = ("hosts", name, *(("models", known_as[0]) if known_as else at))
        called = frozenset({*known_as, str(model), model.repo or str(model)})
        return _Use(model, part, host, at, called)

    for service_name, service in host.services.items():
        at: KeyPath = "services", service_name
        weights, engine = service.model, engines[service.engine]
        for key, model in service.models.items():
            if model.path:
                continue
            use = model_use(model, engine.part(key), (*at, key))
            use = replace(use, names=use.names | {service_name}, needed=service.enabled)
            if key == "mmproj" and model.repo and _origin(model) == _origin(weights):
                names = use.names | {str(weights), *aliases(weights)}
                use = replace(use, names=names, beside=weights)
            yield use
        if source := engine.build_source(service, host):
            own = service.llama_cpp and str(service.llama_cpp) == str(source)
            at = ("hosts", name, *(at if own else ()), "llama_cpp")
            called = frozenset({"llama_cpp", service.engine, str(source)})
            yield _Use(source, "gguf", host, at, called, service.enabled)
        elif service.image and not is_local(service.image):
            at, called = ("hosts", name, *at, "image"), frozenset({service_name, service.image})
            yield _Use(service.image, "snapshot", host, at, called, service.enabled)
    for index, image in enumerate(host.images):
        yield _Use(image, "snapshot", host, ("hosts", name, "images", index), frozenset({image}))
    for index, model in enumerate(host.prefetch):
        yield model_use(model, "gguf", ("prefetch", index))


def _origin(model: Model) -> tuple[str | None, str]:
    return model.repo, model.revision


def _keys_to_move(uses: list[_Use], upgrade: Collection[str] | None) -> set[str]:
    if upgrade is None:
        return set()
    known = {name for use in uses for name in use.names}
    if unknown := set(upgrade) - known:
        place = Place(key="--upgrade")
        raise BadInput(
            Problem(place, f"`{n}` is not pinned", suggest(n, sorted(known))) for n in unknown
        )
    return {use.key for use in uses if not upgrade or use.names.intersection(upgrade)}


def _pin(use: _Use, pinned: dict[str, _Pinned]) -> _Pinned:
    if isinstance(use.subject, str):
        return pin_image(use.subject, use.host)
    if isinstance(use.subject, LlamaCpp):
        return pin_source(use.subject)
    if use.subject.file:
        return pin_local_model(use.subject.file.path, use.part)
    weights = pinned.get(str(use.beside)) if use.beside else None
    commit = weights.commit if isinstance(weights, ModelPin) else None
    return pin_hub_model(use.subject, use.part, use.host.hub, commit)


def _check_unchanged(use: _Use, pin: _Pinned) -> None:
    """A file on the controller can change under its pin. One that is absent, as in CI, cannot."""
    subject = use.subject
    if isinstance(subject, Model) and isinstance(pin, ModelPin):
        path = subject.file.path if subject.file else None
        changed = path and path.exists() and pin_local_files(path, use.part) != pin.files
        name = min(sorted(use.names), key=len)
    elif isinstance(subject, LlamaCpp):
        path, name = local_source(subject), "llama_cpp"
        changed = path and path.exists() and pin_source(subject) != pin
    else:
        return
    if changed:
        fix = f"run `sparkform lock --upgrade {name}` to use it as it is now"
        raise Invalid(f"{path} has changed since it was locked", fix)
