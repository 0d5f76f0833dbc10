from sparkform.fleet.node import Node
from sparkform.resources.machine.system.plan import plan, query
from sparkform.runtime.operation import Changes, carry_out, converging
from sparkform.runtime.remote import here


@converging
def set_system(node: Node, takes_memory: bool | None) -> Changes[None]:
    return carry_out(plan(node, here().read(query(node)), takes_memory))
