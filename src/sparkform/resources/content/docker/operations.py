from sparkform.fleet.node import Node
from sparkform.resources.content.docker.facts import ReadCdi
from sparkform.resources.content.docker.plan import needs_gpu, plan
from sparkform.resources.content.images.desired import image_of, images_of
from sparkform.resources.content.images.facts import ImageFacts
from sparkform.resources.content.images.plan import query
from sparkform.resources.machine.platform.facts import ReadProfile
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.operation import Changes, carry_out, converging
from sparkform.runtime.remote import Remote, here


@converging
def ready_docker(node: Node) -> Changes[None]:
    """Docker itself is never installed, upgraded or restarted."""
    if images_of(node):
        local = (m for m in node.members if m.service.image and not image_of(m).pin)
        found = read_hosts(node, [host for member in local for host in member.devices], _images)
        cdi = here().read(ReadCdi()) if needs_gpu(node) else None
        machine = here().read(ReadProfile(node.spec.uses_gpu)).machine
        yield from carry_out(plan(node, machine, found, cdi))


def _images(node: Node, remote: Remote) -> ImageFacts:
    return remote.read(query(node))
