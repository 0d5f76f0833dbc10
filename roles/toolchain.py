from sparkform.fleet.node import Node
from sparkform.resources.guards.operations import set_guards
from sparkform.resources.machine.packages.operations import install_packages
from sparkform.runtime.operation import role


@role("Toolchain")
def toolchain(node: Node) -> None:
    """Install what builds and units need, and set earlyoom to guard the host."""
    lacking = install_packages("Install apt packages", node)
    set_guards("Install the agent, add the units' user, and set up earlyoom", node, lacking)
