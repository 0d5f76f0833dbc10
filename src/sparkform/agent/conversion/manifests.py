"""Give a folder a list of sparkform's files, where its manifest is of format 1 and has none."""

import re
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path

from sparkform.agent.manifests import Manifest, contents, digest_of, listed, read_manifest
from sparkform.agent.paths import BUILDS, CACHED, MANIFEST, MARKS
from sparkform.agent.system import read_json

# The Hub keeps a file of this size in Git LFS, and smaller ones by their suffix.
_LFS_BYTES = 10**7
_LFS_SUFFIXES = ".safetensors", ".gguf", ".bin", ".model", ".pt", ".pth", ".tiktoken", ".png"


def needs_converting(folder: Path, manifest: Manifest) -> bool:
    """A copy of such a folder has the manifest too, and only its name tells it apart."""
    if manifest.folder:
        return False
    if folder.parent == BUILDS:
        return bool(re.fullmatch(r"[0-9a-f]{16}(\.work)?", folder.name))
    if folder.parent.name == "cache":
        return bool(re.fullmatch(r"\d+-.+-[0-9a-f]{12}|.+-[0-9a-f]{16}", folder.name))
    stem, _, digest = folder.name.rpartition("-")
    stems = {re.sub(r"[^A-Za-z0-9_.]+", "-", path.stem)[:48] for path in contents(folder)}
    return bool(re.fullmatch(r"[0-9a-f]{12}", digest)) and (stem in stems or not stems)


def converted_manifest(folder: Path) -> Manifest | None:
    """Read a folder's manifest. Converting one hashes its files."""
    if not (manifest := read_manifest(folder)) or not needs_converting(folder, manifest):
        return manifest
    label = manifest.label
    if folder.parent == BUILDS and folder.suffix:
        return Manifest(label, folder.name, scratch=".+")
    if folder.parent == BUILDS:
        whole = (path for path, is_whole in programs_of(folder).items() if is_whole)
        return Manifest(label, folder.name, {f"bin/{path.name}": listed(path) for path in whole})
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


def programs_of(build: Path) -> dict[Path, bool]:
    """Give the files that a build's manifest names, and whether each has its size and date."""
    made = (build / MANIFEST).stat()

    def is_whole(path: Path, size: int) -> bool:
        if not path.exists() or (now := path.stat()).st_size != size:
            return False
        # A copy from a peer has its dates from that one's clock.
        return now.st_mtime <= made.st_mtime or now.st_ctime <= made.st_ctime + 2

    sizes = read_json(build / MANIFEST).get("sizes", {})
    return {build / "bin" / n: is_whole(build / "bin" / n, size) for n, size in sizes.items()}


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
