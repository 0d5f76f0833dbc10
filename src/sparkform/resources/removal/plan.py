"""Free a host's disk, or take sparkform off it."""

from pathlib import Path, PurePosixPath

from sparkform.agent.system import format_size
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.artifacts.host.fetch import partial_path
from sparkform.resources.builds.desired import builds_of
from sparkform.resources.images.desired import images_of
from sparkform.resources.models.desired import store_of, wanted_sets, worker_cache
from sparkform.resources.platform.facts import Profile
from sparkform.resources.removal.facts import DiskUsage
from sparkform.resources.removal.host import UNSTOPPABLE_JOBS, Destroy, Prune
from sparkform.spec.problems import Invalid


def plan_prune(node: Node, profile: Profile, found: DiskUsage, previous: bool) -> Plan:
    if damaged := [unit for unit, record in found.records.items() if not record.latest]:
        cause = f"the record of {damaged[0]} is damaged, so what it uses is not known"
        fault = Invalid(cause, "run `sparkform apply`")
        return Plan(problems=[node.fleet.problem(fault, "hosts", node.name)])
    made, in_use = Plan(), _in_use(node, profile, found)
    fallbacks = {path for r in found.records.values() if r.previous for path in r.previous.uses}
    unused = {path: item for path, item in found.items.items() if _whole(path) not in in_use}
    kept = {} if previous else {path: item for path, item in unused.items() if path in fallbacks}
    if kept:
        size = format_size(sum(item.size for item in kept.values()))
        made.warnings.append(
            f"{size} stays for going back to the last version; --previous frees it"
        )
    if doomed := {path: item for path, item in unused.items() if path not in kept}:
        lines = [f"delete {format_size(i.size)}: {i.label} ({path})" for path, i in doomed.items()]
        made.steps.append(Step(Prune(list(doomed)), lines))
    return made


def plan_destroy(found: DiskUsage, models: bool) -> Plan:
    lines = [f"remove {unit}" for unit in found.records]
    lines += [
        f"delete {format_size(item.size)}: {item.label}"
        for path, item in found.items.items()
        if models or PurePosixPath(path).parent.name not in ("models", "partial")
    ]
    lines += ["remove sparkform's agent, settings, links and user"] if found.is_installed else []
    busy = [job for job in found.jobs if job in UNSTOPPABLE_JOBS]
    return Plan([Step(Destroy(models), lines)], busy) if lines else Plan()


def _whole(path: str) -> str:
    """The pieces of an unfinished download go or stay with it."""
    found = PurePosixPath(path)
    return str(found.with_suffix("")) if found.parent.name == "partial" else path


def _in_use(node: Node, profile: Profile, found: DiskUsage) -> set[str]:
    """Find what the fleet's files ask for, and what each unit last answered with."""
    store = store_of(node, profile)
    paths: list[object] = [build.folder for build in builds_of(node, profile)]
    paths += [f"{folder}.work" for folder in paths]
    paths += [worker_cache(member, store) for member in node.members if not member.holds_model]
    paths += [image.tag() for image in images_of(node)]
    for files in wanted_sets(node):
        paths += [files.folder(store), *(partial_path(Path(store), f.digest) for f in files.files)]
    for record in found.records.values():
        paths += [path for held in (record.current, record.trial) if held for path in held.uses]
    return set(map(str, paths))
