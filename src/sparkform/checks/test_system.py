"""The host's own settings are as declared, and in force."""

import pytest

from sparkform.checks.reader import Reader
from sparkform.fleet.node import Node
from sparkform.resources.machine.system.plan import faults, query
from sparkform.spec import System


def test_settings_are_in_force(agent: Reader, node: Node, system: System) -> None:
    try:
        found = agent(node, query(node), as_root=True)
    except PermissionError as error:
        pytest.skip(f"only root may read every setting: {error}")
    assert not (causes := [fault.cause for fault in faults(node, found)]), "; ".join(causes)
