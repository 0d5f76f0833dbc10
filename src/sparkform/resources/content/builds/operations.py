from sparkform.fleet.node import Node
from sparkform.resources.content.artifacts.plan import Artifact
from sparkform.resources.content.builds.facts import ReadBuilds
from sparkform.resources.content.builds.plan import plan, plan_rehash
from sparkform.resources.content.models.plan import query as store_query
from sparkform.resources.machine.platform.facts import ReadProfile
from sparkform.runtime.operation import Changes, carry_out, operation
from sparkform.runtime.remote import Remote, here


def needed_builds(node: Node, remote: Remote) -> list[Artifact]:
    profile, builds, stored = ReadProfile(node.spec.uses_gpu), ReadBuilds(), store_query(node)
    remote.read_ahead(profile, builds, stored)
    return plan(node, remote.read(profile), remote.read(builds), remote.read(stored))


@operation
def rehash_builds(node: Node, every_file: bool) -> Changes[None]:
    here().read_ahead(profile := ReadProfile(node.spec.uses_gpu), builds := ReadBuilds())
    return carry_out(plan_rehash(node, here().read(profile), here().read(builds), every_file))
