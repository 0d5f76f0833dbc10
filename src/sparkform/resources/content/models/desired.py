"""Where a host keeps models and files: one folder a set, named for its contents."""

import re
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path, PurePosixPath

from sparkform.fleet.node import Member, Node
from sparkform.fleet.workload import Workload
from sparkform.lock.gguf_names import shards_of
from sparkform.lock.local import local_files, pin_file
from sparkform.lock.pins import FilePin, ModelPin, Part, plain_part
from sparkform.resources.machine.platform.facts import Profile
from sparkform.spec import Model


@dataclass(frozen=True)
class FileSet:
    section: str
    label: str
    files: tuple[FilePin, ...]
    # Where they come from: a commit on the Hub, or paths on the controller.
    repo: str | None = None
    commit: str | None = None
    local: dict[str, Path] = field(default_factory=dict)

    @property
    def id(self) -> str:
        listing = "".join(f"{file.digest} {file.name}\n" for file in self.files)
        stem = re.sub(r"[^A-Za-z0-9_.]+", "-", PurePosixPath(self.files[0].name).stem)[:48]
        return f"{stem}-{sha256(listing.encode()).hexdigest()[:12]}"

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def folder(self, store: PurePosixPath) -> PurePosixPath:
        return store / self.section / self.id


def store_of(node: Node, profile: Profile) -> PurePosixPath:
    """A folder of its own, so that `storage` may be one that holds other things."""
    return profile.resolve(node.spec.storage) / "sparkform"


def model_set(model: Model, part: Part, pin: ModelPin) -> FileSet:
    local = local_files(model.file.path, plain_part(part)) if model.file else {}
    label = model.file.path.name if model.file else str(model)
    return FileSet("models", label, pin.files, model.repo, pin.commit, local)


def sets_of(member: Member) -> dict[str, FileSet]:
    """By the key that names each: model, mmproj, draft, files, mods."""
    service, sets = member.service, {}
    for key, model in service.models.items():
        part = member.engine.part(service, key)
        if pin := member.node.lock.model(model, part):
            sets[key] = model_set(model, part, pin)
    mods = {
        f"{mod}/{name}": path
        for mod, folder in service.mod_folders.items()
        for name, path in local_files(folder, "snapshot").items()
    }
    for key, local in (("files", service.local_files), ("mods", mods)):
        if local:
            sets[key] = local_set(f"{member.name}'s {key}", local)
    return sets


def local_set(label: str, files: dict[str, Path]) -> FileSet:
    pins = tuple(pin_file(path, name) for name, path in files.items())
    return FileSet("files", label, pins, local=files)


def files_of(workload: Workload) -> FileSet:
    return local_set(f"{workload.name}'s files", dict(workload.local_files))


def wanted_sets(node: Node) -> list[FileSet]:
    """Give what its workloads read, and what it prefetches."""
    sets = [s for member in node.members if member.holds_model for s in sets_of(member).values()]
    sets += [files_of(one) for one in node.supplied if one.local_files and not one.is_worker]
    for model in node.spec.prefetch:
        if pin := node.lock.model(model):
            sets.append(model_set(model, "gguf", pin))
    return list({found.id: found for found in sets}.values())


def worker_cache(member: Member, store: PurePosixPath) -> PurePosixPath:
    """llama.cpp never evicts from it, so each model gets its own, for `prune` to remove."""
    pin = member.node.lock.models[str(member.service.model)]
    return store / "cache" / f"{member.port}-{model_set(member.service.model, 'gguf', pin).id}"


def host_files(member: Member, profile: Profile) -> dict[str, list[PurePosixPath]]:
    """The files of its `path` models, by the key that names each."""
    models = {} if member.is_worker else member.service.models
    paths = {key: profile.resolve(model.path) for key, model in models.items() if model.path}
    return {key: [p.with_name(name) for name in shards_of(p.name)] for key, p in paths.items()}
