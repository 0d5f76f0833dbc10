"""What the host adds to the container of an app or a job, and takes away after it."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress

from sparkform.agent.docker import inspect_container, inspect_image
from sparkform.agent.paths import APP_NOTES, GATEWAY_NAME
from sparkform.agent.system import Failure, write_file
from sparkform.resources.content.docker.host import with_gpu
from sparkform.resources.workloads.host import network
from sparkform.resources.workloads.host.container import clear
from sparkform.resources.workloads.host.image import user_of

# In the target of a mount, it stands for the image's working directory.
WORKING_FOLDER = "WORKDIR"


def as_run(argv: list[str], image: str) -> list[str]:
    return completed(with_gpu(argv), _working_folder(image), network.host_address())


def completed(argv: list[str], working_folder: str, host: str) -> list[str]:
    """Put into a `docker run` what only the host's Docker knows."""
    folder = working_folder.rstrip("/")
    words = [
        word.replace(f"target={WORKING_FOLDER}/", f"target={folder}/")
        if flag == "--mount"
        else word
        for flag, word in zip(["", *argv], argv, strict=False)
    ]
    return [*words[:2], f"--add-host={GATEWAY_NAME}:{host}", *words[2:]]


def _working_folder(image: str) -> str:
    settings = (inspect_image(image) or {}).get("Config") or {}
    return str(settings.get("WorkingDir") or "/")


def hand_over(secrets: Mapping[str, bytes], unit: str, image: str, user: str | None) -> None:
    """Write each for the container's user, in a folder that only root may enter."""
    if secrets:
        folder, owner = APP_NOTES / unit, user_of(unit, image, user)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for slot, content in secrets.items():
            write_file(folder / slot, content, 0o400)
            os.chown(folder / slot, *owner)


def passed_limit(unit: str) -> int:
    """Give the container's limit if the kernel has ended a process for passing it, or else 0."""
    with suppress(Failure):
        found = inspect_container(unit)
        if found and found["State"]["OOMKilled"]:
            return int(found["HostConfig"]["Memory"])
    return 0


def take_away(unit: str) -> None:
    shutil.rmtree(APP_NOTES / unit, ignore_errors=True)
    clear(unit)
