"""Copy a volume's folder for a trial, and undo the trial. No folder that was used is deleted.

A trial that has yet to be settled shows in `.copies/NAME/REVISION`. That is the copy to put back,
or an empty file if the folder is itself a copy of one elsewhere. Going back is by renaming alone,
so it works after a power cut and on a full disk.
"""

import os
import re
import shutil
import time
from itertools import count
from pathlib import Path

from sparkform.agent.manifests import Manifest, read_manifest, write_manifest
from sparkform.agent.records import remember_store
from sparkform.agent.system import flush, run

COPIES, FILLING = ".copies", ".filling"
# No volume's name has an @.
BEFORE, ASIDE = "@before-upgrade", "@set-aside-"
_UNFINISHED = ".unfinished"


def pending(folder: Path) -> Path | None:
    return next(_copies_folder(folder).glob("[!.]*"), None)


def is_unproved(folder: Path) -> bool:
    """Whether it is a copy of a folder elsewhere, made for a trial."""
    return bool((mark := pending(folder)) and mark.is_file())


def holds_data(folder: Path) -> bool:
    """A way back that was cut short has left only the copy."""
    return folder.is_dir() or bool((copy := pending(folder)) and copy.is_dir())


def is_same(one: Path, other: Path) -> bool:
    """A link or a second mount gives a folder another path."""
    return one == other or (one.exists() and other.exists() and one.samefile(other))


def set_aside_beside(folder: Path) -> list[Path]:
    return sorted(folder.parent.glob(f"{folder.name}{ASIDE}*"))


def before_upgrade(folder: Path) -> Path:
    return folder.with_name(folder.name + BEFORE)


def claim(folder: Path, app: str) -> None:
    """Name it in a manifest, by which `destroy --data` knows it. Only root may enter."""
    home, manifest = folder.parent, read_manifest(folder.parent)
    remember_store(home.parents[1])
    is_listed = manifest and manifest.is_scratch(f"{folder.name}{BEFORE}/file")
    if manifest and is_listed and manifest.folder == home.name:
        return
    home.parent.mkdir(parents=True, exist_ok=True)
    home.mkdir(mode=0o700, exist_ok=True)
    earlier = manifest.scratch if manifest else f"{re.escape(COPIES)}/.+|{re.escape(FILLING)}/.+"
    scratch = rf"{earlier}|{re.escape(folder.name)}({BEFORE}|{ASIDE}[\d-]+)?/.+"
    write_manifest(home, Manifest(f"the volumes of {app}", home.name, scratch=scratch))


def save(folder: Path, revision: str) -> None:
    _copy(folder, folder).rename(_copies_folder(folder) / revision)
    flush(_copies_folder(folder))


def replace_with_copy(folder: Path, source: Path, revision: str) -> None:
    copy = _copy(source, folder)
    set_aside(folder, folder)
    (_copies_folder(folder) / revision).touch()
    flush(_copies_folder(folder))
    copy.rename(folder)
    flush(folder.parent)


def undo(folder: Path) -> None:
    if copy := pending(folder):
        set_aside(folder, folder)
        if copy.is_dir():
            copy.rename(folder)
        else:
            copy.unlink()
        flush(folder.parent)
    _tidy(folder)


def confirm(folder: Path) -> None:
    """Let a trial's work stand. A copy that is still there is no longer a way back."""
    if copy := pending(folder):
        if copy.is_dir():
            set_aside(copy, folder)
        else:
            copy.unlink()
        flush(_copies_folder(folder))
    _tidy(folder)


def set_aside(path: Path, folder: Path) -> None:
    if path.exists():
        stem = f"{folder.name}{ASIDE}{time.strftime('%Y%m%d-%H%M%S')}"
        names = (folder.with_name(f"{stem}-{n}" if n else stem) for n in count())
        path.rename(next(name for name in names if not name.exists()))


def discard(copy: Path, folder: Path) -> None:
    """Delete a copy that nothing has run on. It goes out of sight first, and so is never half."""
    if copy.exists():
        shutil.rmtree(hidden := _copies_folder(folder) / _UNFINISHED, ignore_errors=True)
        copy.rename(hidden)
        shutil.rmtree(hidden)


def size_of(folder: Path) -> int:
    # A running program's files may go while they are counted.
    listing = run("du", "--summarize", "--block-size=1", folder, check=False).stdout
    return int(listing.splitlines()[-1].split()[0]) if folder.exists() else 0


def last_written(folder: Path) -> int:
    """Give the second of the latest change below it, which a faithful copy keeps."""
    paths = (Path(parent, n) for parent, _, names in os.walk(folder) for n in (*names, "."))
    return max((_written(path) for path in paths), default=0)


def _written(path: Path) -> int:
    try:
        return int(path.lstat().st_mtime)
    except FileNotFoundError:
        # Something is at work in the folder.
        return int(time.time())


def _copy(source: Path, folder: Path) -> Path:
    _tidy(folder)
    (copy := _copies_folder(folder) / _UNFINISHED).parent.mkdir(parents=True)
    run("cp", "--archive", "--reflink=auto", "-T", source.resolve(), copy)
    run("sync", "--file-system", copy)
    return copy


def _tidy(folder: Path) -> None:
    shutil.rmtree(_copies_folder(folder), ignore_errors=True)


def _copies_folder(folder: Path) -> Path:
    return folder.parent / COPIES / folder.name
