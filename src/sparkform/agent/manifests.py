"""List the files that sparkform made in a folder. No other is ever deleted."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import field, replace
from pathlib import Path

from sparkform.agent.paths import CACHED, COMPILED, MANIFEST, MANIFEST_FORMAT, RUNTIME
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import Damaged, read_stored, remember_store
from sparkform.agent.system import exclusively, write_json


class Listed(Data):
    size: int
    # As in the lock; for a link, where it leads.
    digest: str
    # When it was last written, in nanoseconds. While this holds, it need not be hashed.
    written: int


class Manifest(Data):
    label: str
    # The name of its folder, which a copy of the folder does not have. Format 1 has none.
    folder: str = ""
    files: dict[str, Listed] = field(default_factory=dict)
    # Matches the paths of what a compiler or an engine writes there, which no list could follow.
    scratch: str | None = None

    def is_scratch(self, name: str) -> bool:
        return bool(self.scratch and re.fullmatch(self.scratch, name, re.DOTALL))


def read_manifest(folder: Path) -> Manifest | None:
    try:
        return read_stored(Manifest, folder / MANIFEST)
    except (Damaged, NotADirectoryError):
        return None


def write_manifest(folder: Path, manifest: Manifest, **details: object) -> None:
    write_json(folder / MANIFEST, {"format": MANIFEST_FORMAT, **encode(manifest), **details})


def add_to_manifest(folder: Path, empty: Manifest, files: dict[str, Listed]) -> None:
    """List further files. `empty` takes the place of a manifest that lists none of this folder."""
    with exclusively(RUNTIME / "manifest.lock"):
        found = read_manifest(folder)
        kept = found.files if found and found.folder == folder.name else {}
        write_manifest(folder, replace(empty, files=kept | files))


def mark_cache(folder: Path, label: str) -> None:
    """Make a folder that an engine writes to. One that exists needs no room on the disk."""
    if not (folder / MANIFEST).exists():
        remember_store(folder.parents[1])
        write_manifest(folder, Manifest(label, folder.name, scratch=CACHED))


def make_container_cache(folder: Path) -> None:
    mark_cache(folder, f"what {folder.name.rpartition('-')[0]} compiled")
    (folder / COMPILED).mkdir(mode=0o700, exist_ok=True)


def listed(path: Path, digest: str | None = None) -> Listed:
    """Describe a file as it is now. It is hashed unless its `digest` is known."""
    status = path.lstat()
    return Listed(status.st_size, digest or digest_of(path), status.st_mtime_ns)


def digest_of(path: Path, as_git_blob: bool = False) -> str:
    if path.is_symlink():
        return f"-> {path.readlink()}"
    heading = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as content:
        digest = hashlib.sha1(heading) if as_git_blob else hashlib.sha256()
        return hashlib.file_digest(content, lambda: digest).hexdigest()


def is_as_listed(path: Path, entry: Listed, rehash: bool = False) -> bool:
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    if status.st_size != entry.size or stat.S_ISDIR(status.st_mode):
        return False
    is_untouched = status.st_mtime_ns == entry.written and not rehash
    return is_untouched or digest_of(path, len(entry.digest) == 40) == entry.digest


def contents(folder: Path) -> Iterator[Path]:
    """Find every file and link below a folder, but for its manifest. No link is followed."""
    for parent, folders, files in os.walk(folder):
        links = (name for name in folders if Path(parent, name).is_symlink())
        paths = (Path(parent, name) for name in (*files, *links))
        yield from (path for path in paths if path != folder / MANIFEST)


def delete_listed(folder: Path, manifest: Manifest) -> None:
    """Delete the files that nobody has written over since, and the folders that this empties."""
    for path in list(contents(folder)):
        name = str(path.relative_to(folder))
        entry = manifest.files.get(name)
        if manifest.is_scratch(name) or (entry and is_as_listed(path, entry)):
            path.unlink(missing_ok=True)
    # Last, so that an interrupted removal can be finished.
    (folder / MANIFEST).unlink()
    remove_if_empty(Path(parent) for parent, _, _ in os.walk(folder, topdown=False))


def remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
