"""Copy a unit's data before a new version may touch it, and put the copy back if that fails.

Each copy is named for the version on trial. Any other version that starts finds it, and puts it
back by renaming, so that works after a power cut and on a full disk.
"""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from sparkform.agent.paths import UNITS
from sparkform.agent.protocol import Query
from sparkform.agent.system import format_size, read_text, run
from sparkform.agent.unit_text import revision
from sparkform.resources.units.records import Version

COPIES = ".copies"
# Left free for logs and the system.
_MARGIN = 2**28
_UNFINISHED = ".unfinished"


class FindLackOfRoom(Query[str | None]):
    version: Version
    earlier: Version | None

    limit_seconds = 300

    def run(self) -> str | None:
        return lack_of_room(self.version, self.earlier)


def lack_of_room(version: Version, earlier: Version | None) -> str | None:
    """Say why its data could not be copied. `earlier` is the version that it takes over from."""
    if not (sources := _sources(version, earlier)):
        return None
    for folder in (folder for folder in sources if folder.is_symlink() or folder.is_mount()):
        return f"{folder} is a link or a mount, in whose place no copy could be put back"
    needed = _MARGIN + sum(map(size_of, sources.values()))
    disk = next(path for path in next(iter(sources)).parents if path.exists())
    if needed > (free := shutil.disk_usage(disk).free):
        return (
            f"a copy of its volumes takes {format_size(needed)}, and {disk} has {format_size(free)}"
        )
    return None


def size_of(folder: Path) -> int:
    # A running program's files may go while they are counted.
    listing = run("du", "--summarize", "--block-size=1", folder, check=False).stdout
    return int(listing.splitlines()[-1].split()[0]) if folder.exists() else 0


def set_aside(version: Version, earlier: Version | None, progress: Callable[[str], None]) -> None:
    """Nothing may be writing to the data."""
    put_back(version)
    drop_copies(version)
    for folder, source in _sources(version, earlier).items():
        progress(f"{version.service}: copying its volume {folder.name}")
        copies = _copies(folder)
        folder.parents[1].mkdir(parents=True, exist_ok=True)
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        copies.mkdir(parents=True)
        run("cp", "--archive", "--reflink=auto", "-T", source, copies / _UNFINISHED)
        if source != folder:
            # An empty file says that there was no such folder before.
            (copies / revision(version.text)).touch()
        run("sync", "--file-system", copies)
        (copies / _UNFINISHED).rename(
            copies / revision(version.text) if source == folder else folder
        )
        _flush(copies)


def put_back(version: Version, is_starting: bool = False) -> None:
    """Undo what a trial did to its folders, unless that was kept, or is of this very start."""
    for folder in map(Path, version.data.values()):
        text = version.text if is_starting else read_text(UNITS / version.unit)
        _put_back(folder, unless=revision(text))


def drop_copies(version: Version) -> None:
    for copies in (_copies(Path(folder)) for folder in version.data.values()):
        for copy in list(copies.glob("[!.]*")):
            # First out of sight, so that half of one is never put back.
            copy.rename(copy.with_name(f".{copy.name}"))
        shutil.rmtree(copies, ignore_errors=True)


def _put_back(folder: Path, unless: str) -> None:
    for copy in (copy for copy in list(_copies(folder).glob("[!.]*")) if copy.name != unless):
        if folder.exists():
            shutil.rmtree(folder)
        if copy.is_dir():
            copy.rename(folder)
        else:
            copy.unlink()
    if not any(_copies(folder).glob("[!.]*")):
        shutil.rmtree(_copies(folder), ignore_errors=True)


def _sources(version: Version, earlier: Version | None) -> dict[Path, Path]:
    """Give what is copied for each folder: itself, or the one that held its data until now."""
    if earlier and revision(earlier.text) == revision(version.text):
        return {}
    sources = {}
    for inside, folder in version.data.items():
        candidates = folder, earlier.data.get(inside) if earlier else None
        if source := next((Path(c) for c in candidates if c and Path(c).exists()), None):
            sources[Path(folder)] = source
    return sources


def _copies(folder: Path) -> Path:
    return folder.parent / COPIES / folder.name


def _flush(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)
