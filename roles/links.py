from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.resources.firewall.operations import try_groups
from sparkform.resources.machine.links.operations import prove_adopted_links, set_addresses
from sparkform.runtime.role import Arguments, role


@role("Links")
def links(node: Node, **_: Unpack[Arguments]) -> None:
    """Give the ConnectX-7 ports their addresses, or adopt those that they have."""
    adopted = set_addresses("Set addresses through netplan, and undo them if no peer answers", node)
    if node.fleet.links:
        prove_adopted_links("Ping the peers on adopted links", node, adopted)
    if node.lock.groups:
        try_groups("Try each group's connections over the link", node)
