from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.resources.guards.operations import set_guards
from sparkform.resources.machine.packages.operations import install_packages
from sparkform.runtime.role import Arguments, role


@role("Toolchain")
def toolchain(node: Node, **_: Unpack[Arguments]) -> None:
    """Install what builds and units need, and set earlyoom to guard the host."""
    lacking = install_packages("Install apt packages", node)
    set_guards("Install the agent, add the units' user, and set up earlyoom", node, lacking)
