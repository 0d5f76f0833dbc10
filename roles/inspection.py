from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.resources.content.builds.operations import rehash_builds
from sparkform.resources.content.models.operations import rehash_models
from sparkform.runtime.role import Arguments, role
from sparkform.runtime.run import current_node
from sparkform.verbs.status.operations import report_details, report_status


@role("Status")
def status(node: Node | None = None, **_: Unpack[Arguments]) -> None:
    """Read what `sparkform status` shows. Nothing changes."""
    report_status("Read the host, and ask each unit", node or current_node())


@role("Describe")
def describe(node: Node | None = None) -> None:
    """Read what `sparkform status --report` writes."""
    node = node or current_node()
    status(node)
    report_details("Read each unit's memory and log", node)


@role("Rehash")
def rehash(node: Node | None = None, **_: Unpack[Arguments]) -> None:
    """Hash builds and models again, and mark what is damaged for the next converge to replace."""
    node = node or current_node()
    rehash_builds("Hash the builds, and mark the damaged ones", node, every_file=True)
    rehash_models("Hash the models, and mark the damaged ones", node, every_file=True)
