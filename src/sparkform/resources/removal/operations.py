from sparkform.fleet.node import Node
from sparkform.resources.platform.facts import ReadProfile
from sparkform.resources.removal.facts import ReadDiskUsage
from sparkform.resources.removal.plan import plan_destroy, plan_prune
from sparkform.runtime.operation import Changes, carry_out, operation
from sparkform.runtime.remote import here


@operation
def delete_unused(node: Node, previous: bool) -> Changes[None]:
    here().read_ahead(profile := ReadProfile(node.spec.uses_gpu), usage := ReadDiskUsage())
    return carry_out(plan_prune(node, here().read(profile), here().read(usage), previous))


@operation
def remove_everything(node: Node, models: bool) -> Changes[None]:
    return carry_out(plan_destroy(here().read(ReadDiskUsage()), models))
