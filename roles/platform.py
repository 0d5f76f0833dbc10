from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.runtime.remote import here
from sparkform.runtime.role import Arguments, role
from sparkform.verbs.preflight.operations import check_host, expect_every_role


@role("Platform")
def platform(node: Node, **_: Unpack[Arguments]) -> None:
    """Refuse a host that is another fleet's, or that cannot carry its services."""
    expect_every_role(node, here())
    check_host("Check the owner, GPU, memory, disk and ports", node)
