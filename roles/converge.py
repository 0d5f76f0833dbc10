"""The order of the roles."""

from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.roles.docker import docker
from sparkform.roles.images import images
from sparkform.roles.links import links
from sparkform.roles.llama_cpp import llama_cpp
from sparkform.roles.models import models
from sparkform.roles.platform import platform
from sparkform.roles.serving import serving
from sparkform.roles.system import system
from sparkform.roles.toolchain import toolchain
from sparkform.runtime.pyinfra_internals import current_host
from sparkform.runtime.role import Arguments, role
from sparkform.runtime.run import current_node, is_beside_the_fleet


@role(None, is_in_step=False)
def converge(node: Node | None = None, **_: Unpack[Arguments]) -> None:
    """Bring a host, by default the current one, to its declared state."""
    if node is None and is_beside_the_fleet(current_host()):
        return
    node = node or current_node()
    platform(node)
    docker(node)
    # Early, so that a conflict is refused before anything changes, and copies use the link.
    links(node)
    toolchain(node)
    system(node, takes_memory=False)
    # Builds, images and models arrive at once, and nothing that serves is touched until all are in.
    llama_cpp(node, wait=False)
    images(node, wait=False)
    models(node)
    serving(node)
    # Only now have the services left room for these.
    system(node, takes_memory=True)
