"""Keep half-written files out of an RPC worker's cache.

llama.cpp writes each in place, ignores a failed write, and later loads whatever length it finds.
Its hash is too slow to check here, so a file that is known to be whole is made read-only.
"""

import os
import pwd
import shutil
import stat
from pathlib import Path

from sparkform.agent.paths import USER

# With less free than this, a write may have been cut short.
_ROOM_BYTES = 64 * 2**20


def main(arguments: list[str]) -> None:
    """Runs before a worker starts. Its head sends again what is missing."""
    (folder := Path(arguments[0], "rpc")).mkdir(exist_ok=True)
    user = pwd.getpwnam(USER)
    os.chown(folder, user.pw_uid, user.pw_gid, follow_symlinks=False)
    discard_unsealed(folder.parent)


def discard_unsealed(cache: Path) -> None:
    for file in _unsealed(cache):
        file.unlink()


def seal(cache: Path) -> None:
    """Mark the whole files in the cache of a worker that is running."""
    files = _unsealed(cache)
    if files and shutil.disk_usage(cache).free < _ROOM_BYTES:
        discard_unsealed(cache)
        return
    # It writes one at a time, so only the latest can be unfinished.
    latest = max(files.values(), default=0)
    for file in (file for file, written in files.items() if written < latest):
        # The folder is the worker's, and this runs as root.
        with os.fdopen(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)) as whole:
            os.fsync(whole.fileno())
            os.fchmod(whole.fileno(), stat.S_IRUSR)


def _unsealed(cache: Path) -> dict[Path, int]:
    """Find them, with the time at which each was last written."""
    found = ((file, file.lstat()) for file in (cache / "rpc").glob("[0-9a-f]" * 16))
    return {
        file: status.st_mtime_ns
        for file, status in found
        if stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IWUSR
    }
