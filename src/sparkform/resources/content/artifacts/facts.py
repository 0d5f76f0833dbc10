"""Read the room that a disk has."""

import os
from pathlib import Path

from sparkform.agent.protocol import Data


class Disk(Data):
    device: int
    free: int


def disk_of(path: Path) -> Disk:
    """Look at the nearest folder that exists."""
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    space = os.statvfs(nearest)
    return Disk(nearest.stat().st_dev, space.f_bavail * space.f_frsize)
