from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.runtime.role import Arguments, role
from sparkform.verbs.preflight.operations import check_checkout, check_host


@role("Platform")
def platform(node: Node, **_: Unpack[Arguments]) -> None:
    """Refuse a host that is another fleet's, or that cannot carry its services."""
    check_checkout("Check who changed the host last, and its keys", node)
    check_host("Check the owner, GPU, memory, disk and ports", node)
