"""Check, as a unit's own user, the files that its next start needs."""

import os
import pwd
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

from sparkform.agent.manifests import mark_cache, read_manifest
from sparkform.agent.mounts import unmounted_under
from sparkform.agent.paths import USER
from sparkform.agent.records import change_host_record
from sparkform.agent.system import run
from sparkform.agent.unit_text import words_of
from sparkform.resources.units.records import Version

# The sandbox rebuilds the way to a folder under these, so the host's own way may be closed.
_HIDDEN = "/home", "/root"


def lack_of_files(version: Version) -> str | None:
    """Say what is sure to make its start fail."""
    program, user = _setting(version, "ExecStart"), _setting(version, "User") or "root"
    if disks := absent_disks(version):
        return f"{disks[0]} is not mounted"
    paths = program, version.cache or "", *version.reads, *version.mounts, *version.secrets.values()
    if absent := [path for path in paths if "/" in path and not Path(path).exists()]:
        return f"{absent[0]} is missing"
    ways = [_way(Path(program), None)] if program.startswith("/") else []
    for path in map(Path, version.reads):
        # systemd itself hands in a file from outside its folders.
        folder = next((Path(used) for used in version.uses if path.is_relative_to(used)), None)
        ways.append(_way(path, folder) if folder else [path])
    closed = _closed(user, list(dict.fromkeys(step for way in ways for step in way)), Path(program))
    return f"the user {user} may not use {closed[0]}" if closed else None


def absent_disks(version: Version) -> list[str]:
    named = *version.uses, *version.reads, *version.mounts
    paths = (Path(path) for path in named if path.startswith("/"))
    ends = {path for path in paths if path.is_symlink() or not path.exists()}
    return sorted({mount for path in ends for mount in unmounted_under(path)})


def closed_files(version: Version) -> list[Path]:
    """Find those of sparkform's own files and folders that it uses, and that its user may not."""
    paths: dict[Path, None] = {}
    for folder in (Path(used) for used in version.uses if used.startswith("/")):
        if manifest := read_manifest(folder):
            own = [step for step in _way(folder, folder) if step.is_relative_to(folder.parents[1])]
            for name in manifest.files:
                own += accumulate(name.split("/"), Path.joinpath, initial=folder)
            paths |= dict.fromkeys(own)
    present = [path for path in paths if path.exists()]
    return _closed(_setting(version, "User"), present, Path(_setting(version, "ExecStart")))


def mend_files(version: Version) -> None:
    """Make its cache folder, and open sparkform's own files to its user again."""
    if version.cache and not absent_disks(version):
        mark_cache(Path(version.cache), f"{version.service}'s share")
    for path in closed_files(version):
        if path.is_file() and path.stat().st_nlink > 1:
            # It shares its mode with a file in someone's Hugging Face cache.
            Path(shutil.copy2(path, path.with_name(".sparkform-copy"))).replace(path)
        path.chmod(0o755 if path.is_dir() or path.parent.name == "bin" else 0o644)


def _setting(version: Version, name: str) -> str:
    return next(iter(words_of(version.text, name)), "")


def _way(path: Path, folder: Path | None) -> list[Path]:
    """Give a path and the folders above it that the unit must enter, from the top."""
    is_hidden = folder and any(map(folder.is_relative_to, _HIDDEN))
    steps = reversed([path, *path.parents])
    return [step for step in steps if not (folder and is_hidden) or step.is_relative_to(folder)]


def _closed(user: str, paths: list[Path], program: Path) -> list[Path]:
    """Judge each by its own permissions, whatever those of the folders above it."""
    closed, own = [], os.geteuid()
    with _groups_of(user) as uid:
        for path in paths:
            mode = os.X_OK if path.is_dir() or path == program else os.R_OK
            descriptor = os.open(path, os.O_PATH)
            os.seteuid(uid)
            is_open = os.access(f"/proc/self/fd/{descriptor}", mode, effective_ids=True)
            os.seteuid(own)
            os.close(descriptor)
            if not is_open:
                closed.append(path)
    return closed


@contextmanager
def _groups_of(name: str) -> Iterator[int]:
    """Join a user's groups, and give its id. One who is not root, as in `verify`, stands in."""
    try:
        user = pwd.getpwnam(name) if os.geteuid() == 0 else None
    except KeyError:
        user = None
    if not user:
        yield os.geteuid()
        return
    group, groups = os.getegid(), os.getgroups()
    os.initgroups(name, user.pw_gid)
    os.setegid(user.pw_gid)
    try:
        yield user.pw_uid
    finally:
        os.setegid(group)
        os.setgroups(groups)


def has_user() -> bool:
    try:
        return bool(pwd.getpwnam(USER))
    except KeyError:
        return False


def add_user() -> None:
    if not has_user():
        with change_host_record() as record:
            record.users.add(USER)
        account = "--system", "--user-group", "--home-dir=/nonexistent", "--shell=/usr/sbin/nologin"
        run("useradd", *account, USER)
