"""Look into an image without running it."""

import re
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sparkform.agent.docker import inspect_image
from sparkform.agent.paths import CONTAINER_LABEL, DOCKER
from sparkform.agent.system import Failure, run
from sparkform.resources.workloads.host.container import clear


def user_of(unit: str, image: str, given: str | None) -> tuple[int, int]:
    """Give the user and group that a container runs as: those `given`, or its image's."""
    settings = inspect_image(image).get("Config") or {}
    user, _, group = (given or settings.get("User") or "0").partition(":")
    if user.isdecimal() and (group.isdecimal() or not group):
        return int(user), int(group or 0)
    with unstarted(unit, image) as container:
        accounts = _text_of(f"{container}:/etc/passwd")
    if not (found := re.search(rf"(?m)^{re.escape(user)}:[^:]*:(\d+):(\d+):", accounts)):
        if not user.isdecimal():
            raise Failure(f"it runs as {user}, and its image has no such user")
        return int(user), 0
    return int(found[1]), int(group if group.isdecimal() else found[2])


def _text_of(source: str) -> str:
    with (
        archive_of(source) as packed,
        suppress(tarfile.TarError),
        tarfile.open(fileobj=packed.stdout, mode="r|") as archive,
    ):
        file = archive.extractfile(archive.next() or "")
        return file.read().decode(errors="replace") if file else ""
    return ""


def archive_of(source: str) -> "subprocess.Popen[bytes]":
    argv = DOCKER, "cp", "--follow-link", source, "-"
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


@contextmanager
def unstarted(unit: str, image: str) -> Iterator[str]:
    options = "--pull=never", "--network=none", f"--label={CONTAINER_LABEL}={unit}"
    try:
        yield run(DOCKER, "create", *options, image, "none").stdout.split()[-1]
    finally:
        clear(unit)
