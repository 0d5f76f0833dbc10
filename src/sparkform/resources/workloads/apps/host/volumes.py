"""Make an app's volumes, filled and owned as Docker's own would be."""

import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sparkform.agent.docker import ask_docker
from sparkform.agent.paths import CONTAINER_LABEL, DOCKER
from sparkform.agent.system import Failure, run
from sparkform.resources.units.host.copies import FILLING
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.host.container import clear


def make_volumes(version: Version, image: str, user: str | None) -> None:
    folders = {inside: Path(folder) for inside, folder in version.data.items()}
    if missing := {inside: folder for inside, folder in folders.items() if not folder.exists()}:
        owner = user_of(version.unit, image, user)
        with _unstarted(version.unit, image) as container:
            for inside, folder in missing.items():
                _fill(folder, f"{container}:{inside}", owner)


def user_of(unit: str, image: str, given: str | None) -> tuple[int, int]:
    """Give the user and group that a container runs as: those `given`, or its image's."""
    settings = ask_docker(f"/images/{image}/json").get("Config") or {}
    user, _, group = (given or settings.get("User") or "0").partition(":")
    if user.isdecimal() and (group.isdecimal() or not group):
        return int(user), int(group or 0)
    with _unstarted(unit, image) as container:
        accounts = _text_of(f"{container}:/etc/passwd")
    if not (found := re.search(rf"(?m)^{re.escape(user)}:[^:]*:(\d+):(\d+):", accounts)):
        if not user.isdecimal():
            raise Failure(f"it runs as {user}, and its image has no such user")
        return int(user), 0
    return int(found[1]), int(group if group.isdecimal() else found[2])


def _fill(folder: Path, source: str, owner: tuple[int, int]) -> None:
    shutil.rmtree(work := folder.with_name(FILLING), ignore_errors=True)
    work.mkdir()
    with _archive_of(source) as packed:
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


def _text_of(source: str) -> str:
    with (
        _archive_of(source) as packed,
        suppress(tarfile.TarError),
        tarfile.open(fileobj=packed.stdout, mode="r|") as archive,
    ):
        file = archive.extractfile(archive.next() or "")
        return file.read().decode(errors="replace") if file else ""
    return ""


def _archive_of(source: str) -> "subprocess.Popen[bytes]":
    argv = DOCKER, "cp", "--follow-link", source, "-"
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


@contextmanager
def _unstarted(unit: str, image: str) -> Iterator[str]:
    options = "--pull=never", "--network=none", f"--label={CONTAINER_LABEL}={unit}"
    try:
        yield run(DOCKER, "create", *options, image, "none").stdout.split()[-1]
    finally:
        clear(unit)
