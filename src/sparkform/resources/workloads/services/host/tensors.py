"""Keep damaged files out of an RPC worker's cache.

llama.cpp writes each in place, ignores a failed write, and later loads whatever length it finds.
A file is named for the FNV-1a hash of its tensor, so one is sealed only once it has that hash.
"""

import os
import pwd
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from sparkform.agent.paths import USER

_BASIS, _PRIME, _MASK = 0xCBF29CE484222325, 0x100000001B3, 2**64 - 1
_CHUNK = 2**20
# Of the processor: no further file is begun after the first, and none gets more than the second.
_LOOK_SECONDS, _FILE_SECONDS = 3, 10
# A file that was written to more lately may be unfinished.
_QUIET_NANOSECONDS = 2 * 10**9


def main(arguments: list[str]) -> None:
    """Runs before a worker starts. Its head sends again what is missing."""
    (folder := Path(arguments[0], "rpc")).mkdir(exist_ok=True)
    user = pwd.getpwnam(USER)
    os.chown(folder, user.pw_uid, user.pw_gid, follow_symlinks=False)
    discard_unsealed(folder.parent)


def discard_unsealed(cache: Path) -> None:
    for file in _unsealed(cache):
        file.unlink()


def seal(cache: Path) -> str | None:
    """Check the new files of a worker that is running. Give its fault, if it has used a bad one."""
    files, began = _unsealed(cache), time.thread_time()
    for file in sorted(files, key=lambda file: not _was_read(files[file])):
        if time.thread_time() - began > _LOOK_SECONDS:
            break
        if 0 <= time.time_ns() - files[file].st_mtime_ns < _QUIET_NANOSECONDS:
            continue
        with suppress(FileNotFoundError):
            if not (is_whole := _seal_if_whole(file)):
                file.unlink()
            if is_whole is False and _was_read(files[file]):
                return f"it has loaded {file}, which was damaged"
    return None


def fnv(data: bytes, value: int = _BASIS) -> int:
    for byte in data:
        value = (value ^ byte) * _PRIME & _MASK
    return value


def _seal_if_whole(path: Path) -> bool | None:
    """Give None for one that takes too long to tell."""
    value, add, began = _BASIS, _fastest_fnv(), time.thread_time()
    # The folder is the worker's, and this runs as root.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | getattr(os, "O_NOATIME", 0)
    with os.fdopen(os.open(path, flags), "rb") as file:
        while chunk := file.read(_CHUNK):
            value = add(chunk, value)
            if time.thread_time() - began > _FILE_SECONDS:
                return None
        if f"{value:016x}" != path.name:
            return False
        os.fsync(file.fileno())
        os.fchmod(file.fileno(), stat.S_IRUSR)
        # Its length stands as its date, which any later write or cut changes.
        os.utime(file.fileno(), (file.tell(), file.tell()))
    return True


@cache
def _fastest_fnv() -> Callable[[bytes, int], int]:
    """The C++ library's is far faster, and right only where `char` is unsigned, as on arm64."""
    import ctypes

    with suppress(OSError, AttributeError):
        native = ctypes.CDLL("libstdc++.so.6")["_ZSt15_Fnv_hash_bytesPKvmm"]
        native.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
        native.restype = ctypes.c_uint64
        if native(sample := bytes(range(256)), len(sample), _BASIS) == fnv(sample):
            return lambda data, value: int(native(data, len(data), value))
    return fnv


def _was_read(status: os.stat_result) -> bool:
    return status.st_atime_ns > status.st_mtime_ns


def _unsealed(cache: Path) -> dict[Path, os.stat_result]:
    found = ((file, file.lstat()) for file in (cache / "rpc").glob("[0-9a-f]" * 16))
    return {
        file: status
        for file, status in found
        if stat.S_ISREG(status.st_mode) and status.st_mtime != status.st_size
    }
