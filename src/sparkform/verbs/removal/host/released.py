"""Show which files of a folder are sparkform's, where its manifest is of format 1."""

import re
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path

from sparkform.agent.manifests import Manifest, contents, digest_of, listed
from sparkform.agent.paths import BUILDS, CACHED
from sparkform.resources.content.builds.host.install import listing
from sparkform.resources.content.models.host import MARKS

# The Hub keeps a file of this size in Git LFS, and smaller ones by their suffix.
_LFS_BYTES = 10**7
_LFS_SUFFIXES = ".safetensors", ".gguf", ".bin", ".model", ".pt", ".pth", ".tiktoken", ".png"


def has_released_name(folder: Path) -> bool:
    """A copy of such a folder has the manifest too, and only its name tells it apart."""
    if folder.parent == BUILDS:
        return bool(re.fullmatch(r"[0-9a-f]{16}(\.work)?", folder.name))
    if folder.parent.name == "cache":
        return bool(re.fullmatch(r"\d+-.+-[0-9a-f]{12}|.+-[0-9a-f]{16}", folder.name))
    stem, _, digest = folder.name.rpartition("-")
    stems = {re.sub(r"[^A-Za-z0-9_.]+", "-", path.stem)[:48] for path in contents(folder)}
    return bool(re.fullmatch(r"[0-9a-f]{12}", digest)) and (stem in stems or not stems)


def proven(folder: Path, label: str) -> Manifest:
    if folder.parent == BUILDS:
        unfinished = Manifest(label, folder.name, scratch=".+")
        return unfinished if folder.suffix else listing(folder) or Manifest(label)
    if folder.parent.name == "cache":
        return Manifest(label, folder.name, scratch=CACHED)
    # The folder's name ends in a hash of its files' names and hashes.
    hashed, manifest = cache(digest_of), Manifest(label, folder.name, scratch=MARKS)
    for blobs, paths in _candidates(folder):
        digests = {str(p.relative_to(folder)): hashed(p, p in blobs) for p in paths}
        text = "".join(f"{digest} {name}\n" for name, digest in digests.items())
        if folder.name.endswith(f"-{sha256(text.encode()).hexdigest()[:12]}"):
            manifest.files = {name: listed(folder / name, digests[name]) for name in digests}
            break
    return manifest


def _candidates(folder: Path) -> Iterator[tuple[set[Path], list[Path]]]:
    """Give the sets that the folder may be named for, each with its files that are git blobs."""
    files = [p for p in contents(folder) if not p.is_symlink() and not re.fullmatch(MARKS, p.name)]
    small = {p for p in files if p.stat().st_size < _LFS_BYTES and p.suffix not in _LFS_SUFFIXES}
    # The owner's own came later.
    files.sort(key=lambda path: path.stat().st_ctime_ns)
    sets = [files[:count] for count in range(1, len(files) + 1)] + [[path] for path in files]
    for paths in sets:
        for blobs in (set(), small):
            yield from ((blobs, ordered) for ordered in (sorted(paths), sorted(paths, key=str)))
