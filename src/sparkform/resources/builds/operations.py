from sparkform.fleet.node import Node
from sparkform.resources.artifacts.plan import Artifact
from sparkform.resources.builds.facts import ReadBuilds
from sparkform.resources.builds.plan import plan
from sparkform.resources.models.plan import query as store_query
from sparkform.resources.platform.facts import ReadProfile
from sparkform.runtime.remote import Remote


def needed_builds(node: Node, remote: Remote) -> list[Artifact]:
    profile, builds, stored = ReadProfile(node.spec.uses_gpu), ReadBuilds(), store_query(node)
    remote.read_ahead(profile, builds, stored)
    return plan(node, remote.read(profile), remote.read(builds), remote.read(stored))
