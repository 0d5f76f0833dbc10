from sparkform.fleet.node import Node
from sparkform.resources.guards.plan import QUERY, plan
from sparkform.runtime.operation import Changes, Result, carry_out, converging, operation
from sparkform.runtime.remote import here


@converging
def set_guards(node: Node, lacking_packages: Result[set[str]]) -> Changes[None]:
    return carry_out(plan(node, here().read(QUERY), "earlyoom" not in lacking_packages.own))


@operation
def set_watch(node: Node) -> Changes[None]:
    """Do as much for the owner's own units, whose deploy may have no `toolchain` role."""
    return carry_out(plan(node, here().read(QUERY), has_earlyoom=False, gets_units=True))
