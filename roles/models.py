from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.resources.content.artifacts.operations import (
    start_copies,
    start_fetches,
    wait_for_fetches,
)
from sparkform.resources.content.models.operations import needed_models, rehash_models
from sparkform.runtime.role import Arguments, role


@role("Models")
def models(node: Node, wait: bool = True, **_: Unpack[Arguments]) -> None:
    """Provide each model that the host serves or prefetches. The fleet downloads each once."""
    rehash_models("Hash the files that have changed, or are not listed", node, every_file=False)
    supply = start_fetches("Start downloads of the files that no peer has", node, needed_models)
    if len(node.fleet.hosts) > 1:
        start_copies("Start copies from peers", node, supply)
    if wait:
        wait_for_fetches("Wait for builds and downloads", node)
