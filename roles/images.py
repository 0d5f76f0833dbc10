from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.resources.content.artifacts.operations import (
    start_copies,
    start_fetches,
    wait_for_fetches,
)
from sparkform.resources.content.images.desired import uses_docker
from sparkform.resources.content.images.operations import needed_images
from sparkform.runtime.role import Arguments, role


@role("Images")
def images(node: Node, wait: bool = True, **_: Unpack[Arguments]) -> None:
    """Provide each image that the host serves or lists. The fleet pulls each once."""
    if not uses_docker(node.fleet):
        return
    supply = start_fetches("Start pulls of the images that no peer has", node, needed_images)
    if len(node.fleet.hosts) > 1:
        start_copies("Start copies from peers", node, supply)
    if wait:
        wait_for_fetches("Wait for images", node)
