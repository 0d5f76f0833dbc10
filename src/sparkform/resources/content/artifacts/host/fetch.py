"""Bring files into a store, each from the first of its origins that has it."""

import os
import shutil
import stat
from dataclasses import field
from pathlib import Path

from sparkform.agent.download import File, download, matches
from sparkform.agent.jobs import Progress
from sparkform.agent.paths import RUNTIME
from sparkform.agent.protocol import Data, Request
from sparkform.agent.records import remember_store
from sparkform.agent.segments import discard_pieces
from sparkform.agent.system import Failure, exclusively
from sparkform.agent.web import Source
from sparkform.resources.content.artifacts.host.peers import await_peer


class HostFile(Data):
    label: str
    path: str
    may_link: bool = False


class Uploaded(Data):
    """The controller has put it among the store's partial files."""

    label: str


Origin = Source | HostFile | Uploaded


class Wanted(Data):
    file: File
    origins: list[Origin] = field(compare=False)


class RememberStore(Request[None]):
    store: Path

    def run(self) -> None:
        remember_store(self.store)


def partial_path(store: Path, digest: str) -> Path:
    return store / "partial" / digest


def obtain(
    progress: Progress, store: Path, wanted: Wanted, target: Path, done: int = 0, total: int = 0
) -> None:
    """Bring a file to `target`, where it appears only once it is whole and verified."""
    file = wanted.file
    partial = partial_path(store, file.digest)
    partial.parent.mkdir(parents=True, exist_ok=True)
    with exclusively(RUNTIME / f"fetch-{file.digest}.lock"):
        faults = []
        for origin in wanted.origins:
            try:
                _take(progress, origin, file, partial, done, total or file.size)
            except Failure as failure:
                faults.append(str(failure))
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(partial, target)
            discard_pieces(partial)
            return
    raise Failure("; ".join(faults) or f"{file.name} has gone since it was looked at; rerun")


def _take(
    progress: Progress, origin: Origin, file: File, partial: Path, done: int, total: int
) -> None:
    doing = f"{file.name} from {origin.label}"
    if isinstance(origin, Source):
        if origin.is_peer:
            await_peer(origin, progress)
        download(origin, file, partial, lambda size: progress(doing, done + size, total), progress)
        return
    progress(f"checking {doing}")
    original = Path(origin.path).resolve() if isinstance(origin, HostFile) else partial
    if not matches(original, file):
        if isinstance(origin, Uploaded):
            partial.unlink(missing_ok=True)
        raise Failure(f"{doing} does not match the lock")
    if isinstance(origin, HostFile):
        _copy(original, partial, origin.may_link)


def _copy(original: Path, partial: Path, may_link: bool) -> None:
    partial.unlink(missing_ok=True)
    found = original.stat()
    # A hard link costs no disk, but shares its mode with a file that is not ours to change.
    if may_link and found.st_mode & stat.S_IROTH and found.st_dev == partial.parent.stat().st_dev:
        try:
            return os.link(original, partial)
        except OSError:
            pass  # Two mounts of one device refuse links between them.
    shutil.copyfile(original, partial)
    with partial.open("rb") as copy:
        return os.fsync(copy.fileno())
