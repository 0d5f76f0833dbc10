"""Tell when a path is on a disk that is not mounted."""

import os
import re
from pathlib import Path

from sparkform.agent.system import read_text


def unmounted_under(path: Path) -> list[str]:
    """Find the mount points that fstab lists on the way to `path`, with nothing on them."""
    tables = read_text(Path("/etc/fstab")), read_text(Path("/proc/self/mounts"))
    return absent_mounts(path, *tables)


def mounted() -> set[str]:
    return {"/", *map(str, _targets(read_text(Path("/proc/self/mounts"))))}


def mount_of(path: Path) -> str:
    """Give the mount point that a path is on, or would be."""
    real = Path(os.path.realpath(path))
    return max((at for at in mounted() if real.is_relative_to(at)), key=len)


def absent_mounts(path: Path, fstab: str, mounted: str) -> list[str]:
    """Links are followed, also where they lead into the disk that is missing."""
    absent = {Path(os.path.realpath(target)) for target in _targets(fstab)} - _targets(mounted)
    ways = {Path(os.path.realpath(step)) for step in (path, *path.parents)}
    return sorted(str(at) for at in absent if any(way.is_relative_to(at) for way in ways))


def _targets(table: str) -> set[Path]:
    written = re.findall(r"(?m)^[ \t]*[^#\s]\S*[ \t]+(/\S+)[ \t]", table)
    return {Path(re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), w)) for w in written}
