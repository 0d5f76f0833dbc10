from sparkform.fleet.node import Node
from sparkform.resources.firewall.operations import try_new_workers, try_urls
from sparkform.resources.services.operations import switch_services
from sparkform.resources.units.operations import finish_switch, group_stage
from sparkform.roles.mods import mods
from sparkform.runtime.operation import role


@role("Serving")
def serving(node: Node) -> None:
    """Make the host's units match its services, and roll back any that does not answer."""
    mods(node)
    switch = switch_services("Switch services, and roll back any that does not answer", node)
    if node.lock.groups:
        # Each operation is a barrier across the fleet.
        group_stage("Start workers", node, switch, "workers")
        try_new_workers("Try the connections to them", node, switch)
        group_stage("Start their heads", node, switch, "heads")
        group_stage("Roll back the workers of each group that failed", node, switch, "retreat")
        group_stage("Keep or roll back each group", node, switch, "finish")
    finish_switch("Remove what moved away, and record the host as healthy", node, switch)
    try_urls("Try each URL on the LAN from here", node)
