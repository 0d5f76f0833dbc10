"""Find each place where a fleet names something that can move."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from sparkform.lock.pins import Part, model_key, plain_part
from sparkform.spec import Fleet, Host, LlamaCpp, Model, Service
from sparkform.spec.image import is_local
from sparkform.spec.problems import KeyPath

# Keeps an image apart from a model of the same name.
IMAGE = " (image)"
_SECTIONS = {Model: "models", LlamaCpp: "llama_cpp", str: "images"}


class Inputs(Protocol):
    """What an engine needs to have pinned."""

    def part(self, service: Service, key: str) -> Part:
        """What it takes from the model that a service's `key` names."""

    def build_source(self, service: Service, host: Host) -> LlamaCpp | None:
        """What is built on the host for it, if anything."""


@dataclass(frozen=True)
class Use:
    """One place where the fleet names something that can move."""

    # Text is an image's name.
    subject: Model | LlamaCpp | str
    part: Part
    host: Host
    at: KeyPath
    # What `lock --upgrade` may call it.
    names: frozenset[str]
    needed: bool = True
    # The weights that a projector or a drafter shares its repository with, and so its commit.
    beside: Model | None = None

    @property
    def key(self) -> str:
        subject = self.subject
        if isinstance(subject, str):
            return f"{subject}{IMAGE}"
        return model_key(subject, self.part) if isinstance(subject, Model) else str(subject)

    @property
    def plain(self) -> "Use":
        return replace(self, part=plain_part(self.part))


def upgrade_names(fleet: Fleet, engines: Mapping[str, Inputs]) -> dict[tuple[str, str], list[str]]:
    """Give what `--upgrade` may call each pin, by section and key. The narrowest name is first."""
    names: dict[tuple[str, str], set[str]] = {}
    for name, host in fleet.hosts.items():
        for use in uses_of(name, host, engines):
            section = _SECTIONS[type(use.subject)]
            for key in (use.key, use.plain.key):
                names.setdefault((section, key.removesuffix(IMAGE)), set()).update(use.names)
    reach = Counter(name for called in names.values() for name in called)
    return {
        key: sorted(called, key=lambda name: (reach[name], name != key[1], name))
        for key, called in names.items()
    }


def uses_of(name: str, host: Host, engines: Mapping[str, Inputs]) -> Iterator[Use]:
    aliases: dict[Model, list[str]] = defaultdict(list)
    for alias, known in host.models.items():
        aliases[known].append(alias)

    def model_use(model: Model, part: Part, at: KeyPath) -> Use:
        known_as = aliases[model]
        at = ("hosts", name, *(("models", known_as[0]) if known_as else at))
        called = frozenset({*known_as, str(model), model.repo or str(model)})
        return Use(model, part, host, at, called)

    for service_name, service in host.services.items():
        at: KeyPath = "services", service_name
        weights, engine = service.model, engines[service.engine]
        for key, model in service.models.items():
            if model.path:
                continue
            use = model_use(model, engine.part(service, key), (*at, key))
            use = replace(use, names=use.names | {service_name}, needed=service.enabled)
            is_sidecar = use.part == "projector" or (
                use.part.startswith("draft") and not model.files
            )
            if is_sidecar and model.repo and _origin(model) == _origin(weights):
                names = use.names | {str(weights), *aliases[weights]}
                use = replace(use, names=names, beside=weights)
            yield use
        if source := engine.build_source(service, host):
            own = service.llama_cpp and str(service.llama_cpp) == str(source)
            at = ("hosts", name, *(at if own else ()), "llama_cpp")
            called = frozenset({"llama_cpp", service.engine, str(source)})
            yield Use(source, "gguf", host, at, called, service.enabled)
        elif service.image and not is_local(service.image):
            at, called = ("hosts", name, *at, "image"), frozenset({service_name, service.image})
            yield Use(service.image, "snapshot", host, at, called, service.enabled)
    for section, containers in (("apps", host.apps), ("jobs", host.jobs)):
        for own_name, one in containers.items():
            if not is_local(one.image):
                at = "hosts", name, section, own_name, "image"
                called = frozenset({own_name, one.image})
                needed = getattr(one, "enabled", True)
                yield Use(one.image, "snapshot", host, at, called, needed)
    for index, image in enumerate(host.images):
        yield Use(image, "snapshot", host, ("hosts", name, "images", index), frozenset({image}))
    for index, model in enumerate(host.prefetch):
        yield model_use(model, "gguf", ("prefetch", index))


def _origin(model: Model) -> tuple[str | None, str]:
    return model.repo, model.revision
