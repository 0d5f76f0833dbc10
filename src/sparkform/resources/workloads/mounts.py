"""Give a container its owner's folders and its user, and refuse a folder that is not there."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from sparkform.engines.docker_options import mount
from sparkform.fleet.node import Node
from sparkform.fleet.workload import Workload
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.workloads.host.mounts import CheckMounts
from sparkform.resources.workloads.states import Read
from sparkform.spec import Problem
from sparkform.spec.problems import Invalid


def mounted_folders(workload: Workload, profile: Profile) -> list[PurePosixPath]:
    return list(map(profile.resolve, sorted(workload.mounts)))


def mount_options(workload: Workload, profile: Profile) -> list[str]:
    """Unlike `--volume`, `--mount` never makes a folder that is missing."""
    options = []
    for source, target in sorted(workload.mounts.items()):
        flags = ["readonly"] if target.is_read_only else []
        options += mount(profile.resolve(source), target.path, *flags)
    return options


def user_options(user: str | None, profile: Profile) -> list[str]:
    """Docker looks a name up in the image, which does not know the SSH user."""
    name, _, group = (user or "").partition(":")
    if name == profile.user:
        user = f"{profile.uid}:{profile.gid if group in ('', name) else group}"
    return ["--user", user] if user else []


def mount_queries(node: Node) -> list[CheckMounts]:
    sources = sorted({source for one in node.supplied for source in one.mounts})
    return [CheckMounts(sources, node.spec.storage)] if sources else []


def mount_problems(node: Node, read: Read, only: Sequence[Workload] = ()) -> Iterator[Problem]:
    for faults in map(read, mount_queries(node)):
        for one in only or node.supplied:
            for source in (source for source in one.mounts if source in faults):
                cause, fix = faults[source]
                fault = Invalid(f"on {node.name}, {cause}", fix, at=("mounts", source))
                yield node.fleet.problem(fault, *one.at)
