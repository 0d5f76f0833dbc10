from sparkform.fleet.node import Node
from sparkform.resources.content.images.plan import query
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.machine.platform.facts import ReadProfile
from sparkform.resources.workloads.services.mods.plan import plan, preparations
from sparkform.runtime.operation import Changes, carry_out, converging
from sparkform.runtime.remote import here


@converging
def prepare_images(node: Node) -> Changes[None]:
    # Whether there is any does not depend on the host, which so is not read in vain.
    if any(preparations(node, STOCK_SPARK)):
        remote, profile = here(), ReadProfile(node.spec.uses_gpu)
        remote.read_ahead(profile, query(node))
        yield from carry_out(plan(node, remote.read(profile), remote.read(query(node))))
