from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.fleet.prepare import is_set
from sparkform.roles.converge import converge
from sparkform.roles.system import system
from sparkform.runtime.operation import unplanned
from sparkform.runtime.pyinfra_internals import current_host
from sparkform.runtime.role import Arguments, role
from sparkform.runtime.run import current_node
from sparkform.verbs.preflight.operations import check_checkout
from sparkform.verbs.updates.operations import (
    download_updates,
    install_updates,
    look_for_harm,
    reboot_host,
    verify_host,
    waves,
)


@role("Update")
def ota(node: Node | None = None, accept_hazards: bool = False, **_: Unpack[Arguments]) -> None:
    """Update the system, a serving group at a time, and halt at the first failure."""
    node, has_had_its_turn = node or current_node(), False
    accept_hazards = accept_hazards or is_set("SPARKFORM_ACCEPT_HAZARDS")
    check_checkout("Check who changed the host last, and its keys", node)
    # First, so that holds count and one reboot is enough.
    system(node, takes_memory=False)
    for wave in current_host().loop(waves(node)):
        hosts = " and ".join(wave)
        rollout = download_updates(f"Download updates for {hosts}", node, wave, accept_hazards)
        if node.name in wave:
            install_updates(f"Stop the units of {hosts}, and install the updates", node, rollout)
            reboot_host(f"Reboot {hosts}", node, rollout)
            has_had_its_turn = True
        # Earlier waves take part, so that this one can copy the build that they made.
        if has_had_its_turn:
            with unplanned():
                converge(node)
        if node.name in wave:
            look_for_harm(f"Look for new hazards on {hosts}", node, rollout, accept_hazards)
            verify_host(f"Run the checks on {hosts}", node, rollout)
