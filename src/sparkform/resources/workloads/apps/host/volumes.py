"""Make an app's volumes, filled and owned as Docker's own would be."""

import os
import shutil
import subprocess
from pathlib import Path

from sparkform.resources.units.host.copies import FILLING
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.host.image import archive_of, unstarted, user_of


def make_volumes(version: Version, image: str, user: str | None) -> None:
    folders = {inside: Path(folder) for inside, folder in version.data.items()}
    if missing := {inside: folder for inside, folder in folders.items() if not folder.exists()}:
        owner = user_of(version.unit, image, user)
        with unstarted(version.unit, image) as container:
            for inside, folder in missing.items():
                _fill(folder, f"{container}:{inside}", owner)


def _fill(folder: Path, source: str, owner: tuple[int, int]) -> None:
    shutil.rmtree(work := folder.with_name(FILLING), ignore_errors=True)
    work.mkdir()
    with archive_of(source) as packed:
        unpack = "tar", "--extract", "--numeric-owner", "--preserve-permissions"
        subprocess.run(unpack, stdin=packed.stdout, cwd=work, stderr=subprocess.DEVNULL)
    if packed.returncode or not (made := [p for p in work.iterdir() if p.is_dir()]):
        # The image has no such folder.
        made = [work / FILLING]
        made[0].mkdir()
    if made[0].stat().st_uid == 0 and not any(made[0].iterdir()):
        os.chown(made[0], *owner)
    made[0].rename(folder)
    shutil.rmtree(work)
