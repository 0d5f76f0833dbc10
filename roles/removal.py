from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.runtime.role import Arguments, role
from sparkform.runtime.run import current_node
from sparkform.verbs.removal.operations import delete_unused, remove_everything


@role("Prune")
def prune(node: Node | None = None, previous: bool = False, **_: Unpack[Arguments]) -> None:
    """Delete builds, images and models that no service needs, nor needed in its last version."""
    delete_unused("Delete what no unit uses", node or current_node(), previous)


@role("Destroy")
def destroy(
    node: Node | None = None, models: bool = False, data: bool = False, **_: Unpack[Arguments]
) -> None:
    """Remove all that sparkform made, apart from packages and, unless asked, models and data."""
    node = node or current_node()
    remove_everything("Remove units, links, builds and the agent", node, models, data)
