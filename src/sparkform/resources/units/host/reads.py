"""Tell when a file of the owner's has changed under a running unit.

What sparkform stores is named for its contents. These are not, so a start notes how it found them.
"""

import os
import pwd
import stat
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from sparkform.agent.paths import SECRETS
from sparkform.agent.unit_text import words_of
from sparkform.resources.units.records import Version

# The kernel's and the distribution's. An update of those is followed by a reboot.
_OF_THE_SYSTEM = "/bin", "/dev", "/lib", "/proc", "/run", "/sbin", "/sys", "/usr"
_READ_ONLY = "/boot", "/etc", "/usr"
# A file that its unit could write may be its log or its database, unless it has such a name.
_CODE = ".py", ".sh", ".js", ".mjs", ".pl", ".rb", ".jar"
_SETTINGS = ".cfg", ".conf", ".ini", ".toml", ".yaml", ".yml"
_MOST_HASHED = 2**20


def owners_files(version: Version) -> list[str]:
    """Give those that it is declared to read, and those that its command or variables name."""
    stored = [used for used in version.uses if used.startswith("/")]
    paths = list(version.reads)
    # A container's words are of its own file system.
    if not version.cgroup and not version.is_essential:
        words = words_of(version.text, "ExecStart") + words_of(version.text, "Environment")
        named = (word if word.startswith("/") else word.partition("=")[2] for word in words)
        paths += [path for path in named if _is_an_input(path, version, path == words[0])]
    return [path for path in dict.fromkeys(paths) if not _is_under(path, *stored, SECRETS)]


def stamps_of(version: Version) -> dict[str, str]:
    return {path: stamp for path in owners_files(version) if (stamp := _stamp(Path(path)))}


def changed_file(version: Version, stamps: Mapping[str, str], noted: float) -> str | None:
    """One with no stamp, as under an earlier sparkform, is compared with the time `noted`."""
    for path in owners_files(version):
        # One that has gone, or is closed to this user, is no reason to stop what runs.
        with suppress(OSError):
            if path not in stamps and Path(path).stat().st_ctime > noted:
                return path
            if path in stamps and _stamp(Path(path)) not in (None, stamps[path]):
                return path
    return None


def _is_an_input(path: str, version: Version, is_program: bool) -> bool:
    is_systems = _is_under(path, *_OF_THE_SYSTEM) and not _is_under(path, "/usr/local")
    if not path.startswith("/") or is_systems:
        return False
    try:
        status = Path(path).stat()
        user = pwd.getpwnam(next(iter(words_of(version.text, "User")), "root")).pw_uid
    except (OSError, LookupError, ValueError):
        return False
    may_write = user in (0, status.st_uid) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    is_fixed = not may_write or _is_under(path, *_READ_ONLY)
    is_meant = is_program or path.endswith((*_CODE, *_SETTINGS))
    return stat.S_ISREG(status.st_mode) and (is_fixed or is_meant)


def _is_under(path: str, *folders: str | Path) -> bool:
    return any(map(Path(path).is_relative_to, folders))


def _stamp(path: Path) -> str | None:
    try:
        marks = [(str(file), _mark(file)) for file in _files_at(path)]
    except OSError:
        return None
    return sha256(repr(marks).encode()).hexdigest()[:16]


def _files_at(path: Path) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error

    if not path.is_dir():
        return [path]
    found: list[Path] = []
    for parent, folders, names in os.walk(path, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(file for file in found if file.is_file())


def _mark(file: Path) -> object:
    status = file.stat()
    # Anyone can read the stamp, so a private file's contents stay out of it.
    is_public = all(step.stat().st_mode & stat.S_IROTH for step in (file, *file.resolve().parents))
    if is_public and stat.S_ISREG(status.st_mode) and status.st_size <= _MOST_HASHED:
        return sha256(file.read_bytes()).hexdigest()
    return status.st_ino, status.st_size, status.st_mtime_ns
