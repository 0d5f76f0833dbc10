from collections.abc import Sequence

from sparkform.runtime.role import role
from sparkform.runtime.run import current_node
from sparkform.verbs.bench.operations.links import time_links
from sparkform.verbs.bench.operations.services import time_services
from sparkform.verbs.bench.operations.sweep import sweep_service


@role("Bench")
def speeds(users: int | None = None, turns: int = 0) -> None:
    """Measure the host's services and links, for `sparkform bench` to show."""
    time_services("Time each service through its API", current_node(), users, turns)
    if not users:
        time_links("Time each link", current_node())


@role("Bench")
def sweep(service: str, depths: Sequence[int]) -> None:
    """Run llama-bench in the place of `service`, which is HOST/SERVICE."""
    sweep_service(
        "Stop the service, run llama-bench, and restore it", current_node(), service, depths
    )
