from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.resources.workloads.services.mods.operations import prepare_images
from sparkform.runtime.role import Arguments, role


@role("Mods")
def mods(node: Node, **_: Unpack[Arguments]) -> None:
    """Put each service's mods and vocabulary into its image, so that a start needs no network."""
    if node.fleet.has_containers:
        prepare_images("Apply mods, and fetch vocabularies", node)
