"""Find a unit that a deploy declared, which only its host's records know."""

from sparkform.cli.select_service import full_name, workloads_named
from sparkform.fleet.node import Node
from sparkform.fleet.workload import Workload
from sparkform.resources.units.plan import query
from sparkform.resources.workloads.kind import kinds
from sparkform.spec import BadInput
from sparkform.ssh.shell import Shell, print_error


def found_workloads(word: str, nodes: list[Node]) -> list[Workload]:
    """The hosts are asked only for a name that the fleet's files lack."""
    try:
        return workloads_named(word, nodes)
    except BadInput:
        asked = (node for node in nodes if word.rpartition("/")[0] in ("", node.name))
        recorded = (one for node in asked for one in _recorded(node))
        if found := [one for one in recorded if word in (one.name, full_name(one))]:
            return found
        raise


def _recorded(node: Node) -> list[Workload]:
    try:
        with Shell(node.name, node.spec) as shell:
            units = shell.read(query(node, is_root=False))
    except OSError as error:
        print_error(node.name, error)
        return []
    return [one for kind in kinds() for one in kind.recorded(node, units)]
