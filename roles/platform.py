from sparkform.fleet.node import Node
from sparkform.resources.preflight.operations import check_host, expect_every_role
from sparkform.runtime.operation import role


@role("Platform")
def platform(node: Node) -> None:
    """Refuse a host whose GPU, memory, disk or ports cannot carry its services."""
    expect_every_role(node)
    check_host("Check the GPU, memory, disk and ports", node)
