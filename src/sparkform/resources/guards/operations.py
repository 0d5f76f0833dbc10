from sparkform.fleet.node import Node
from sparkform.resources.guards.plan import QUERY, plan
from sparkform.runtime.operation import Changes, Result, carry_out, converging
from sparkform.runtime.remote import here


@converging
def set_guards(node: Node, lacking_packages: Result[set[str]]) -> Changes[None]:
    return carry_out(plan(node, here().read(QUERY), "earlyoom" not in lacking_packages.own))
