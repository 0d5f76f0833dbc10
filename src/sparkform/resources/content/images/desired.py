"""The images that a host needs, and the name under which it keeps each."""

from dataclasses import dataclass

from sparkform.agent.paths import IMAGES
from sparkform.fleet.node import Node
from sparkform.fleet.workload import Workload
from sparkform.lock.images import ARCHITECTURES
from sparkform.lock.pins import ImageBuild, ImagePin
from sparkform.spec import Fleet
from sparkform.spec.image import Image, is_local
from sparkform.spec.problems import KeyPath


@dataclass(frozen=True)
class WantedImage:
    name: str
    at: KeyPath
    # None for an image that was built on the host.
    pin: ImagePin | None
    # One of the host's `images`, which its owner runs by this name.
    is_listed: bool = False

    def tag(self, fingerprint: str = "") -> str:
        """Neither a digest nor an id survives every copy between Dockers, but a tag does.

        `fingerprint` tells the content of an image that has no pin.
        """
        content = self.pin.digest.removeprefix("sha256:") if self.pin else fingerprint or "local"
        return f"{IMAGES}/{Image.parse(self.name).short_name}:{content[:16]}"

    def build(self, machine: str) -> ImageBuild | None:
        return self.pin.builds.get(ARCHITECTURES.get(machine, machine)) if self.pin else None


def image_of(workload: Workload) -> WantedImage:
    name, pins = str(workload.image), workload.node.lock.images
    return WantedImage(name, (*workload.at, "image"), None if is_local(name) else pins[name])


def images_of(node: Node) -> list[WantedImage]:
    wanted = [image_of(workload) for workload in node.supplied if workload.image]
    for index, name in enumerate(node.spec.images):
        at = "hosts", node.name, "images", index
        wanted.append(WantedImage(name, at, node.lock.images[name], is_listed=True))
    return list({(image.name, image.pin is None): image for image in wanted}.values())


def local_images(node: Node) -> list[str]:
    return sorted({one.image for one in node.supplied if one.image and is_local(one.image)})


def uses_docker(fleet: Fleet) -> bool:
    return any(
        host.images or any(workload.image for workload in host.workloads.values())
        for host in fleet.hosts.values()
    )
