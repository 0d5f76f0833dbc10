"""Read a host's Docker: whether it answers, and which images it has."""

import re
import tomllib
from dataclasses import field
from pathlib import Path

from sparkform.agent.docker import ask_docker, fingerprint, images_by_name, inspect_image
from sparkform.agent.paths import DOCKER
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import host_record
from sparkform.agent.system import Failure, Json, read_text
from sparkform.resources.content.artifacts.facts import disk_of

_CONTAINERD_SETTINGS = Path("/etc/containerd/config.toml")


class ImageFacts(Data):
    is_installed: bool
    # If it does not answer, nothing is known of its images.
    answers: bool = False
    images: set[str] = field(default_factory=set)
    # By name, of the images that services name and that were built on the host.
    fingerprints: dict[str, str] = field(default_factory=dict)
    # The names that sparkform gave for the owner's use, with the tag behind each.
    aliases: dict[str, str] = field(default_factory=dict)
    # These are slow to ask for, and decide nothing while every image is there.
    version: tuple[int, ...] | None = None
    free_disk: int | None = None


class ReadImages(Query[ImageFacts]):
    tags: list[str]
    local_names: list[str]

    def run(self) -> ImageFacts:
        found = ImageFacts(Path(DOCKER).exists())
        # A question would start a Docker that the host has no use for.
        if not self.tags:
            return found
        try:
            images = set(images_by_name())
        except Failure:
            return found
        found.answers, found.images, found.aliases = True, images, host_record().aliases
        for name in self.local_names:
            if image := inspect_image(name):
                found.fingerprints[name] = fingerprint(image)
        if not images.issuperset(self.tags):
            about = ask_docker("/info")
            found.version = tuple(map(int, re.findall(r"\d+", about["ServerVersion"])[:2]))
            found.free_disk = disk_of(layers_folder(about, read_text(_CONTAINERD_SETTINGS))).free
        return found


def layers_folder(about: Json, containerd_settings: str) -> Path:
    """`about` is from /info. The containerd store's layers do not move with Docker's folder."""
    uses_containerd = any("containerd.snapshotter" in v for _, v in about.get("DriverStatus") or ())
    # A containerd that Docker started has its socket, and its files, among Docker's.
    is_dockers_own = "/docker/" in (about.get("Containerd") or {}).get("Address", "")
    if not uses_containerd or is_dockers_own:
        return Path(about["DockerRootDir"])
    return Path(tomllib.loads(containerd_settings).get("root") or "/var/lib/containerd")
