from sparkform.fleet.node import Node
from sparkform.resources.content.artifacts.plan import Artifact
from sparkform.resources.content.images.plan import plan, query
from sparkform.resources.content.models.plan import query as store_query
from sparkform.resources.machine.platform.facts import ReadProfile
from sparkform.runtime.remote import Remote
from sparkform.runtime.run import Refusal


def needed_images(node: Node, remote: Remote) -> list[Artifact]:
    profile, images, stored = ReadProfile(node.spec.uses_gpu), query(node), store_query(node)
    if not images.tags:
        return []
    remote.read_ahead(profile, images, stored)
    if not (found := remote.read(images)).answers and remote.run.state.is_executing:
        raise Refusal("its Docker does not answer; see `journalctl --unit docker`")
    return plan(node, remote.read(profile), found, remote.read(stored))
