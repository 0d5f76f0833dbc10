"""Read the files in a host's store, by size: each was hashed before it got its name."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from sparkform.agent.paths import COMPILED
from sparkform.agent.protocol import Data, Query
from sparkform.agent.system import read_text
from sparkform.resources.artifacts.facts import Disk, disk_of
from sparkform.resources.platform.facts import expanded, home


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
        store = Path(expanded(self.storage, own), "sparkform")
        caches = (Path(folder, ".cache/huggingface/hub") for folder in (own, "/root"))
        repos = [repo for cache in caches if self.digests for repo in cache.glob("models--*")]
        blobs = _found([repo / "blobs" / digest for repo in repos for digest in self.digests])
        foreign = _found([Path(expanded(path, own)) for path in self.paths])
        mounts = read_text(Path("/etc/fstab")), read_text(Path("/proc/self/mounts"))
        return ModelFacts(
            sizes=_sizes(store),
            cached={Path(blob.path).name: blob for blob in blobs},
            foreign={file.path: file for file in foreign},
            disk=disk_of(store),
            unmounted=unmounted_above(store, *mounts),
        )


def damage_mark(digest: str) -> str:
    """Name the mark beside a damaged file, which stays since a service may still start with it."""
    return f".damaged-{digest}"


def unmounted_above(store: Path, fstab: str, mounted: str) -> list[str]:
    def targets(table: str) -> set[Path]:
        written = re.findall(r"(?m)^[ \t]*[^#\s]\S*[ \t]+(/\S+)[ \t]", table)
        return {Path(re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), w)) for w in written}

    return sorted(str(at) for at in targets(fstab) - targets(mounted) if store.is_relative_to(at))


def _found(paths: list[Path]) -> list[FoundFile]:
    statuses = ((str(path), path.stat()) for path in paths if path.exists())
    return [FoundFile(p, s.st_size, s.st_dev, bool(s.st_mode & stat.S_IROTH)) for p, s in statuses]


def _sizes(store: Path) -> dict[str, int]:
    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    sizes = {}
    for name, folders, files in os.walk(store, onerror=fail):
        folder = Path(name)
        # What a container compiled may be many thousands of files.
        if folder.parent == store / "cache" and COMPILED in folders:
            folders.remove(COMPILED)
        for path in (folder / file for file in files):
            with suppress(FileNotFoundError):
                if stat.S_ISREG((status := path.lstat()).st_mode):
                    sizes[str(path.relative_to(store))] = status.st_size
    return sizes
