"""Builds and models are where the units say, and whole."""

from testinfra.host import Host

from sparkform.checks.fixtures import Store
from sparkform.fleet.node import Member, Node
from sparkform.resources.content.builds.desired import build_of
from sparkform.resources.content.models.desired import store_of, wanted_sets
from sparkform.resources.content.models.plan import is_marked
from sparkform.resources.workloads.kind import WorkloadFacts


def test_build_is_whole_and_runs(host: Host, serving: WorkloadFacts, native: Member) -> None:
    build = build_of(native, serving.profile)
    assert build.id in serving.builds, f"{build.label} is missing or damaged"
    version = host.run("%s --version 2>&1", build.program())
    assert version.rc == 0, version.stdout
    assert serving.builds[build.id].version in version.stdout


def test_no_rehash_has_found_a_model_damaged(shelf: Store, node: Node) -> None:
    marked = [
        file.name
        for files in wanted_sets(node)
        for file in files.files
        if is_marked(files, file, shelf.stored)
    ]
    assert not marked, f"{', '.join(marked)}: the hash is not the lock's; run `sparkform apply`"


def test_models_have_their_locked_sizes(host: Host, serving: WorkloadFacts, node: Node) -> None:
    store = store_of(node, serving.profile)
    for files in wanted_sets(node):
        for pin in files.files:
            file = host.file(str(files.folder(store) / pin.name))
            assert file.exists, f"{file.path} is missing"
            assert file.size == pin.size, f"{file.path} is not the size that the lock gives"
