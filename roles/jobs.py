from collections.abc import Sequence
from typing import Unpack

from sparkform.fleet.node import Node
from sparkform.resources.workloads.jobs.operations import end_job, start_job
from sparkform.runtime.role import Arguments, role
from sparkform.runtime.run import current_node


@role("Run")
def run_job(
    name: str, words: Sequence[str] = (), node: Node | None = None, **_: Unpack[Arguments]
) -> None:
    """Start one of the host's jobs. The host sees it to its end, and gives the memory back."""
    start_job(f"Make room for {name}, and start it", node or current_node(), name, words)


@role("Stop")
def stop_job(name: str, node: Node | None = None, **_: Unpack[Arguments]) -> None:
    end_job(f"Stop {name}", node or current_node(), name)
