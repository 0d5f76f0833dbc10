"""The apt packages that a host needs."""

from typing import NamedTuple

from sparkform.fleet.node import Node

# What a host loses without each.
OPTIONAL = {
    "earlyoom": "only sparkform's slower check guards its memory",
    "libibverbs-dev": "RPC cannot use RDMA",
}


class Packages(NamedTuple):
    required: list[str]
    # The host does without these if apt cannot supply them.
    optional: list[str]


def packages_of(node: Node) -> Packages:
    required, optional = list(node.spec.packages), []
    is_offline = node.spec.download == "controller"
    if sources := node.sources_to_compile:
        required += ["cmake", "g++", "make"]
        required += ["git"] if not is_offline and not all(s.archive for s in sources) else []
        optional.append("libibverbs-dev")
    required += [name for workload in node.supplied for name in workload.packages]
    if not all(workload.is_essential for workload in node.supplied):
        (optional if is_offline else required).append("earlyoom")
    return Packages(sorted(set(required)), sorted(set(optional) - set(required)))
