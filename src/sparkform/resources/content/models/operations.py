from pathlib import PurePosixPath

from sparkform.fleet.node import Node
from sparkform.resources.content.artifacts.plan import Artifact
from sparkform.resources.content.models.desired import FileSet, store_of, wanted_sets
from sparkform.resources.content.models.facts import ModelFacts
from sparkform.resources.content.models.plan import damage, moves_aside, plan, plan_rehash, query
from sparkform.resources.machine.platform.facts import ReadProfile
from sparkform.runtime.operation import Changes, carry_out, operation
from sparkform.runtime.remote import Remote, here


def needed_models(node: Node, remote: Remote) -> list[Artifact]:
    store, found = _read(node, remote)
    for files in wanted_sets(node):
        for line in damage(files, found) + moves_aside(files, store, found):
            remote.note(line)

    def of_the_fleet() -> list[FileSet]:
        nodes = map(node.peer, remote.run.hosts())
        return list({files.id: files for peer in nodes for files in wanted_sets(peer)}.values())

    return plan(node, store, found, remote.run.once("sets", of_the_fleet))


@operation
def rehash_models(node: Node, every_file: bool) -> Changes[None]:
    return carry_out(plan_rehash(node, *_read(node, here()), every_file))


def _read(node: Node, remote: Remote) -> tuple[PurePosixPath, ModelFacts]:
    profile, stored = ReadProfile(node.spec.uses_gpu), query(node)
    remote.read_ahead(profile, stored)
    return store_of(node, remote.read(profile)), remote.read(stored)
