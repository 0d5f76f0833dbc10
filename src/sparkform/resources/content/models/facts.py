"""Read the files in a host's store, by size and date: each was hashed when it was listed."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from dataclasses import field
from itertools import count
from pathlib import Path

from sparkform.agent.manifests import read_manifest
from sparkform.agent.mounts import unmounted_under
from sparkform.agent.paths import COMPILED, MANIFEST
from sparkform.agent.protocol import Data, Query
from sparkform.resources.content.artifacts.facts import Disk, disk_of
from sparkform.resources.machine.platform.facts import expanded, home

STORE_SECTIONS = "models", "files", "cache"


class FoundFile(Data):
    """A file that sparkform did not make."""

    path: str
    size: int
    device: int
    is_public: bool


class ModelFacts(Data):
    # By path within the store.
    sizes: dict[str, int]
    # Files in a Hugging Face cache by their digests, and those of `path` models by their paths.
    cached: dict[str, FoundFile]
    foreign: dict[str, FoundFile]
    disk: Disk
    # Folders above the store that fstab lists, with nothing mounted on them.
    unmounted: list[str]
    # Of `sizes`: the files that no manifest lists, and those that were written to since one did.
    unlisted: set[str] = field(default_factory=set)
    touched: set[str] = field(default_factory=set)

    def arrived(self, digest: str) -> int:
        """Give the bytes of an unfinished transfer."""
        return self.sizes.get(f"partial/{digest}", 0)


class ReadStore(Query[ModelFacts]):
    storage: str
    # To look for in caches, and the files of `path` models.
    digests: list[str]
    paths: list[str]

    def run(self) -> ModelFacts:
        own = home()
        store = store_in(self.storage)
        caches = (Path(folder, ".cache/huggingface/hub") for folder in (own, "/root"))
        repos = [repo for cache in caches if self.digests for repo in cache.glob("models--*")]
        blobs = _found([repo / "blobs" / digest for repo in repos for digest in self.digests])
        foreign = _found([Path(expanded(path, own)) for path in self.paths])
        if store.exists() and not store.is_dir():
            raise NotADirectoryError(f"{store} is not a folder")
        links = (path for path in (store, *store.parents) if path.is_symlink())
        nowhere = [os.path.realpath(link) for link in links if not link.exists()]
        found = ModelFacts(
            sizes={},
            cached={Path(blob.path).name: blob for blob in blobs},
            foreign={file.path: file for file in foreign},
            disk=disk_of(store),
            unmounted=unmounted_under(store) or nowhere,
        )
        folders = [folder for name in STORE_SECTIONS for folder in (store / name).glob("*/")]
        for folder in (store / "partial", *folders):
            _read_folder(folder, store, found)
        return found


def store_in(storage: str) -> Path:
    return Path(expanded(storage, home()), "sparkform")


def damage_mark(digest: str) -> str:
    """Name the mark beside a damaged file, which stays since a service may still start with it."""
    return f".damaged-{digest}"


def aside_name(name: str, taken: Collection[str]) -> str:
    """Name a file that is in a model's place. No manifest lists it, and no engine loads it."""
    return next(new for number in count(1) if (new := f"{name}.set-aside-{number}") not in taken)


def _found(paths: list[Path]) -> list[FoundFile]:
    statuses = ((str(path), path.stat()) for path in paths if path.exists())
    return [FoundFile(p, s.st_size, s.st_dev, bool(s.st_mode & stat.S_IROTH)) for p, s in statuses]


def _read_folder(top: Path, store: Path, found: ModelFacts) -> None:
    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    # A reader that is not root may meet a closed folder of the owner's.
    if not os.access(top, os.R_OK | os.X_OK):
        return
    manifest = read_manifest(top)
    listed = manifest.files if manifest and manifest.folder == top.name else {}
    for name, folders, files in os.walk(top, onerror=fail if os.geteuid() == 0 else None):
        # What a container compiled may be many thousands of files.
        if top.parent == store / "cache" and COMPILED in folders:
            folders.remove(COMPILED)
        for path in (Path(name, file) for file in files if file != MANIFEST):
            with suppress(FileNotFoundError):
                if stat.S_ISREG((status := path.lstat()).st_mode):
                    found.sizes[key := str(path.relative_to(store))] = status.st_size
                    if not (entry := listed.get(str(path.relative_to(top)))):
                        found.unlisted.add(key)
                    elif entry.written != status.st_mtime_ns:
                        found.touched.add(key)
