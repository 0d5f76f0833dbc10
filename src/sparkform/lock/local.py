"""Pin files that are on the controller."""

import hashlib
import os
import tarfile
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import BinaryIO

from sparkform.agent.system import write_file
from sparkform.lock.formats import CONVERT
from sparkform.lock.gguf_names import shards_of
from sparkform.lock.hub import with_shape
from sparkform.lock.pins import FilePin, ModelPin, PlainPart, check_file_name
from sparkform.lock.snapshots import LARGEST_JSON, as_object, code_elsewhere
from sparkform.spec.problems import Invalid


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sparkform", name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def pin_file(path: Path, name: str | None = None) -> FilePin:
    """Hashes a file once for each time that it is written, since it may hold 100 GB."""
    try:
        check_file_name(name or path.name)
        with path.open("rb") as file:
            found = os.fstat(file.fileno())
            note = cache_folder("hashes") / _fingerprint([path.resolve()])
            if not note.exists():
                write_file(note, hashlib.file_digest(file, "sha256").hexdigest())
    except OSError as error:
        fix = "check the path; a relative one starts at the fleet folder"
        raise Invalid(f"{path} cannot be read: {error.strerror}", fix) from None
    except ValueError as error:
        raise Invalid(str(error), "rename the file") from None
    return FilePin(name=name or path.name, size=found.st_size, digest=note.read_text())


def local_files(path: Path, part: PlainPart) -> dict[str, Path]:
    if part == "snapshot" and path.is_dir():
        return {str(f.relative_to(path)): f for f in sorted(path.rglob("*")) if f.is_file()}
    return {name: path.with_name(name) for name in shards_of(path.name)}


def pin_local_files(path: Path, part: PlainPart) -> tuple[FilePin, ...]:
    if not (files := local_files(path, part)):
        raise Invalid(f"{path} is empty", "check the path")
    return tuple(pin_file(file, name) for name, file in files.items())


def pin_local_model(path: Path, part: PlainPart) -> ModelPin:
    if part != "snapshot" and path.is_dir():
        raise Invalid(f"{path} is a folder", f"name a GGUF file; if it holds none, {CONVERT}")
    pin = ModelPin(files=pin_local_files(path, part))
    if part == "snapshot":
        return pin.model_copy(update={"code_from": code_elsewhere(partial(_json, path), None)})
    with ExitStack() as stack:
        files = local_files(path, part).values()
        shards: list[BinaryIO] = [stack.enter_context(file.open("rb")) for file in files]
        return with_shape(pin, shards)


def pack_prebuilt(folder: Path) -> Path:
    """A folder of binaries as a tar file with bin/ at its top, the same for the same contents."""
    if not (folder / "llama-server").is_file() and not (folder / "bin/llama-server").is_file():
        raise Invalid(f"{folder} holds no llama-server", "name the folder that has it, or its bin/")
    folder = folder.resolve()
    top = Path("bin" if (folder / "llama-server").is_file() else "")
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    packed = cache_folder("prebuilt") / f"{_fingerprint(files)}.tar"
    if packed.exists():
        return packed
    with tempfile.TemporaryDirectory(dir=packed.parent) as scratch:
        with tarfile.open(Path(scratch, packed.name), "w") as archive:
            for path in files:
                _add(archive, path, str(top / path.relative_to(folder)), folder)
        return Path(scratch, packed.name).replace(packed)


def _json(folder: Path, name: str) -> Mapping[str, object]:
    path = folder / name
    is_usable = path.is_file() and path.stat().st_size <= LARGEST_JSON
    return as_object(path.read_bytes()) if is_usable else {}


def _add(archive: tarfile.TarFile, path: Path, name: str, folder: Path) -> None:
    entry = tarfile.TarInfo(name)
    if path.is_symlink() and path.resolve().is_relative_to(folder):
        entry.type, entry.linkname = tarfile.SYMTYPE, os.path.relpath(path.resolve(), path.parent)
        return archive.addfile(entry)
    # Copies through zip files and Windows shares lose the executable bit.
    entry.size, entry.mode = path.stat().st_size, 0o755
    with path.open("rb") as content:
        return archive.addfile(entry, content)


def _fingerprint(paths: list[Path]) -> str:
    stamps = [(str(p), (s := p.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for p in paths]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()
