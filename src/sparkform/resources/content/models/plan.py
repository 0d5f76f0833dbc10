"""Work out what it takes to get each model, and each service's files, onto a host."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from shlex import quote

from sparkform.agent.system import format_size
from sparkform.agent.web import Source
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.lock.gguf_names import shards_of
from sparkform.lock.hub_access import file_source
from sparkform.lock.pins import FilePin
from sparkform.resources.content.artifacts.host.fetch import HostFile, Origin, Wanted
from sparkform.resources.content.artifacts.plan import Artifact, Attempt, Supplier, Upload
from sparkform.resources.content.models.desired import FileSet, wanted_sets
from sparkform.resources.content.models.facts import (
    FoundFile,
    ModelFacts,
    ReadStore,
    aside_name,
    damage_mark,
)
from sparkform.resources.content.models.host import FetchFiles, Rehash


def query(node: Node) -> ReadStore:
    digests = [file.digest for files in wanted_sets(node) for file in files.files]
    services = node.spec.enabled_services.values()
    paths = [model.path for service in services for model in service.models.values() if model.path]
    return ReadStore(node.spec.storage, digests, [s for path in paths for s in shards_of(path)])


def plan(
    node: Node, store: PurePosixPath, found: ModelFacts, elsewhere: Iterable[FileSet] = ()
) -> list[Artifact]:
    """`elsewhere` are other hosts' sets. Those that this host has it can supply."""
    artifacts, wanted = [], {files.id: files for files in wanted_sets(node)}
    spare = {s.id: s for s in elsewhere if s.id not in wanted and not missing(s, found)}
    for files in (wanted | spare).values():
        lacking = missing(files, found)
        left = (f.size - found.arrived(f.digest) for f in lacking if not in_cache(f, found))
        to_come = max(sum(left), 0)
        artifact = Artifact(
            job_name=_job_name(files),
            label=files.label,
            work=f"fetch {files.label} ({format_size(to_come)} to transfer)",
            download=to_come if files.repo else 0,
            is_present=not lacking,
            paths={file.digest: str(files.folder(store) / file.name) for file in files.files},
            attempt=partial(_attempt, node, store, found, files),
        )
        artifacts.append(artifact)
    return artifacts


def plan_rehash(node: Node, store: PurePosixPath, found: ModelFacts, every_file: bool) -> Plan:
    """Hash every file, or those that a manifest does not vouch for."""
    chosen = [
        (Path(files.folder(store)), files.label, file.for_agent())
        for files in wanted_sets(node)
        for file in (_present(files, found) if every_file else unchecked(files, found))
    ]
    line = f"hash {format_size(sum(file.size for *_, file in chosen))} of models"
    line += "" if every_file else ", which are not listed as they are now"
    return Plan([Step(Rehash("rehash", "models", chosen), [line])] if chosen else [])


def unchecked(files: FileSet, found: ModelFacts) -> list[FilePin]:
    doubtful = found.unlisted | found.touched
    return [file for file in _present(files, found) if _key(files, file.name) in doubtful]


def touched(files: FileSet, found: ModelFacts) -> list[FilePin]:
    return [file for file in _present(files, found) if _key(files, file.name) in found.touched]


def _present(files: FileSet, found: ModelFacts) -> list[FilePin]:
    lacking = missing(files, found)
    return [file for file in files.files if file not in lacking]


def missing(files: FileSet, found: ModelFacts) -> list[FilePin]:
    return [
        file
        for file in files.files
        if _size(files, file.name, found) != file.size or is_marked(files, file, found)
    ]


def is_marked(files: FileSet, file: FilePin, found: ModelFacts) -> bool:
    """Whether a rehash found it damaged."""
    return _size(files, damage_mark(file.digest), found) is not None


def damage(files: FileSet, found: ModelFacts) -> list[str]:
    """Say what is wrong with each file that is there, and is not right."""
    return [
        f"{file.name} does not have the hash that the lock gives"
        if size == file.size
        else f"{file.name} has {size} bytes, and the lock gives {file.size}"
        for file in missing(files, found)
        if (size := _size(files, file.name, found)) is not None
    ]


def moves_aside(files: FileSet, store: PurePosixPath, found: ModelFacts) -> list[str]:
    """Say where each such file goes. It may be the owner's fine-tune, so it is never deleted."""
    keys = (_key(files, file.name) for file in missing(files, found))
    return [
        f"{PurePosixPath(key).name} will be kept as {store / aside_name(key, found.sizes)}"
        for key in keys
        if key in found.sizes
    ]


def in_cache(file: FilePin, found: ModelFacts) -> FoundFile | None:
    cached = found.cached.get(file.digest)
    return cached if cached and cached.size == file.size else None


def _size(files: FileSet, name: str, found: ModelFacts) -> int | None:
    return found.sizes.get(_key(files, name))


def _key(files: FileSet, name: str) -> str:
    return f"{files.folder(PurePosixPath())}/{name}"


def _on_the_hub(node: Node, files: FileSet, name: str) -> Source:
    source = file_source(node.spec.hub, str(files.repo), str(files.commit), name)
    # A squash of a repository's history deletes its old commits and their files.
    gone = f"its pinned commit may be gone: run `sparkform lock --upgrade {quote(files.label)}`"
    if f"@{files.commit}" in files.label:
        gone = "the commit that its `revision` names may be gone: name another"
    return replace(source, advice=source.advice | {404: gone})


def _job_name(files: FileSet) -> str:
    return f"{files.section}-{files.id}"


def _attempt(
    node: Node,
    store: PurePosixPath,
    found: ModelFacts,
    files: FileSet,
    peer: Supplier | None,
    is_fallback: bool,
) -> Attempt:
    """Give each file its origins, in order: the host's cache, a peer, and where it came from."""
    wanted = {pin: Wanted(pin.for_agent(), []) for pin in files.files}
    uploads, has_fallback = [], False
    for pin in missing(files, found):
        origins: list[Origin] = wanted[pin].origins
        if not is_fallback and (cached := in_cache(pin, found)):
            origins.append(HostFile("the Hugging Face cache", cached.path, may_link=True))
        origins += peer.sources(pin.digest) if peer else []
        hub = partial(_on_the_hub, node, files, pin.name)
        if pin.name not in files.local and node.spec.download == "host":
            origins.append(replace(hub(), proxy=node.spec.proxy_url()))
        elif origins:
            has_fallback = True
        else:
            origin = files.local.get(pin.name) or hub
            uploads.append(Upload(pin.for_agent(), origin, store, found.arrived(pin.digest)))
            origins.append(uploads[-1].seen_from(node))
    folders = Path(store), Path(files.folder(store))
    job = FetchFiles(_job_name(files), files.label, *folders, list(wanted.values()))
    return Attempt(job, uploads, has_fallback)
