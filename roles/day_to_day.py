from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.resources.units.operations import finish_switch
from sparkform.roles.serving import replica_by_replica
from sparkform.runtime.role import Arguments, role
from sparkform.runtime.run import current_node
from sparkform.verbs.pauses.operations import (
    lift_pause,
    record_pause,
    restart_units,
    stop_paused,
)


@role("Restart")
def restart(name: str, node: Node | None = None, **_: Unpack[Arguments]) -> None:
    """Restart SERVICE or HOST/SERVICE as it last answered, one replica at a time."""
    node = node or current_node()
    switch = restart_units(f"Drain {name}, and restart it", node, name)
    replica_by_replica(node, switch, tries_links=False)
    finish_switch("Give each host its verdict", node, switch)


@role("Pause")
def pause(name: str, node: Node | None = None, seconds: int = 0, **_: Unpack[Arguments]) -> None:
    """Free the memory of HOST/, SERVICE or HOST/SERVICE, until it is resumed or for `seconds`."""
    node = node or current_node()
    record_pause("Have the host remember it", node, name, seconds)
    stop_paused("Drain its services, and stop them", node, name, are_workers=False)
    stop_paused("Stop their workers", node, name, are_workers=True)


@role("Resume")
def resume(name: str, node: Node | None = None, **_: Unpack[Arguments]) -> None:
    """End a pause. The next converge starts the services."""
    lift_pause("See that it fits, and forget the pause", node or current_node(), name)
