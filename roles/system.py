from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.resources.machine.system.operations import set_system
from sparkform.runtime.role import Arguments, role
from sparkform.spec.system import SYSCTLS_THAT_TAKE


@role("System")
def system(node: Node, takes_memory: bool | None = None, **_: Unpack[Arguments]) -> None:
    """Make the settings under `system`, and undo those that have gone.

    `takes_memory` keeps only the changes that take more of it, or only the others.
    """
    if not takes_memory:
        set_system("Set the clock cap, sysctls, boot settings and holds", node, takes_memory)
    elif not SYSCTLS_THAT_TAKE.isdisjoint(node.spec.system.sysctl):
        set_system("Set the sysctls that take memory", node, takes_memory)
