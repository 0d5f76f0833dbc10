"""Read a host's Docker: whether it answers, and which images it has."""

import re
from dataclasses import field
from pathlib import Path

from sparkform.agent.docker import ask_docker, fingerprint, images_by_name
from sparkform.agent.paths import DOCKER
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import host_record
from sparkform.agent.system import Failure
from sparkform.resources.artifacts.facts import disk_of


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
            if image := ask_docker(f"/images/{name}/json"):
                found.fingerprints[name] = fingerprint(image)
        if not images.issuperset(self.tags):
            about = ask_docker("/info")
            found.version = tuple(map(int, re.findall(r"\d+", about["ServerVersion"])[:2]))
            found.free_disk = disk_of(Path(about["DockerRootDir"])).free
        return found
