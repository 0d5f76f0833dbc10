from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.resources.content.artifacts.operations import (
    start_copies,
    start_fetches,
    wait_for_fetches,
)
from sparkform.resources.content.builds.operations import needed_builds, rehash_builds
from sparkform.runtime.role import Arguments, role


@role("llama.cpp")
def llama_cpp(node: Node, wait: bool = True, **_: Unpack[Arguments]) -> None:
    """Provide each build that the host's services use. Identical hosts share one compile."""
    rehash_builds("List the files of an earlier release's builds", node, every_file=False)
    supply = start_fetches("Start builds that no peer has, in /opt/sparkform", node, needed_builds)
    if len(node.fleet.hosts) > 1:
        start_copies("Start copies from peers", node, supply)
    if wait:
        wait_for_fetches("Wait for builds", node)
