from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.resources.content.docker.operations import ready_docker
from sparkform.resources.content.images.desired import uses_docker
from sparkform.runtime.role import Arguments, role


@role("Docker")
def docker(node: Node, **_: Unpack[Arguments]) -> None:
    """Refuse a host that cannot run its images; start its Docker, and renew its CDI spec."""
    if uses_docker(node.fleet):
        ready_docker("Start Docker, and renew the CDI spec that gives it the GPU", node)
