from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.resources.firewall.operations import try_new_workers, try_urls
from sparkform.resources.gateway.keys.operations import record_keys
from sparkform.resources.gateway.operations import make_identity, set_gateway, trim_gateway
from sparkform.resources.units.operations import (
    Switching,
    finish_switch,
    group_stage,
    take_turn,
    turns_in,
)
from sparkform.resources.workloads.operations import switch_workloads
from sparkform.roles.mods import mods
from sparkform.runtime.operation import Result
from sparkform.runtime.pyinfra_internals import current_host
from sparkform.runtime.role import Arguments, role


@role("Serving")
def serving(node: Node, **_: Unpack[Arguments]) -> None:
    """Make the host's units match its services, and roll back any that does not answer."""
    mods(node)
    record_keys("Record the keys that come and go", node)
    if node.fleet.gateways:
        make_identity("Give each gateway a certificate", node)
        set_gateway("Set the gateway's routes and keys, and start it", node)
        record_keys("Record the keys that the gateways have dropped", node, only_if_revoking=True)
    switch = switch_workloads("Change services, and roll back any that does not answer", node)
    replica_by_replica(node, switch)
    finish_switch("Remove what moved away, and record the host as healthy", node, switch)
    if node.fleet.gateways:
        trim_gateway("Drop the routes to what has gone", node)
    record_keys("Record the keys that are left", node)
    if node.fleet.serves_the_lan:
        try_urls("Try each URL on the LAN from here", node)


def replica_by_replica(node: Node, switch: Result[Switching], tries_links: bool = True) -> None:
    """Each operation is a barrier across the fleet."""
    for turn in current_host().loop(turns_in(node)):
        if turn:
            take_turn("Change the next replicas, unless one has failed", node, switch, turn)
        if node.fleet.has_groups:
            group_stage("Start workers", node, switch, "workers")
            if tries_links:
                try_new_workers("Try the connections to them", node, switch)
            group_stage("Start their heads", node, switch, "heads")
            group_stage("Roll back the workers of each group that failed", node, switch, "retreat")
            group_stage("Keep or roll back each group", node, switch, "finish")
