"""Free a host's disk, or take sparkform off it."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from sparkform.agent.system import format_size
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.lock.gguf_names import shards_of
from sparkform.resources.content.artifacts.host.fetch import partial_path
from sparkform.resources.content.builds.desired import builds_of
from sparkform.resources.content.images.desired import images_of
from sparkform.resources.content.models.desired import store_of, wanted_sets, worker_cache
from sparkform.resources.guards.desired import GUARD_UNITS
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.units.host.copies import BEFORE
from sparkform.resources.workloads.services.mods.plan import preparations
from sparkform.verbs.removal.facts import DiskUsage, Item, ReadDiskUsage, paths_among, paths_in
from sparkform.verbs.removal.host.delete import Delete
from sparkform.verbs.removal.host.destroy import UNSTOPPABLE_JOBS, StopEverything, Uninstall


def query(node: Node, profile: Profile) -> ReadDiskUsage:
    return ReadDiskUsage(node.spec.storage, sorted(_declared(node, profile)))


def plan_prune(node: Node, profile: Profile, found: DiskUsage, previous: bool) -> Plan:
    def led_to(paths: Iterable[str]) -> set[str]:
        return {_whole(item) for path in paths for item in (path, *found.reached.get(path, ()))}

    made, records = Plan(), found.records.values()
    held = (version for record in records for version in (record.current, record.trial) if version)
    in_use = led_to(_declared(node, profile).union(*map(paths_in, held)))
    in_use.update(path for job in found.borrowers for path in job.uses)
    fallbacks = led_to(path for r in records if r.previous for path in paths_in(r.previous))
    fallbacks.update(path for path in found.spare if path.endswith(BEFORE))
    unused = {path: item for path, item in found.items.items() if _whole(path) not in in_use}
    unused |= found.spare
    kept = {} if previous else {path: item for path, item in unused.items() if path in fallbacks}
    if kept:
        size = format_size(sum(item.size for item in kept.values()))
        made.warnings.append(
            f"{size} stays for going back to the last version; --previous frees it"
        )
    if doomed := {path: item for path, item in unused.items() if path not in kept}:
        lines = [f"delete {format_size(i.size)}: {i.label} ({path})" for path, i in doomed.items()]
        made.steps.append(Step(Delete("delete", "files", list(doomed)), lines))
    return made


def plan_destroy(found: DiskUsage, models: bool, data: bool = False) -> Plan:
    doomed = {
        path: item
        for path, item in found.items.items()
        if models or PurePosixPath(path).parent.name not in ("models", "partial")
    }
    volumes = {path: f"{item.label} ({path})" for path, item in found.volumes.items()}
    warnings = [] if data else [f"{one} stay; --data deletes them" for one in volumes.values()]
    doomed |= {p: Item(volumes[p], item.size) for p, item in found.volumes.items() if data}
    if not (doomed or found.is_installed):
        return Plan(warnings=warnings)
    versions = (record.latest for record in found.records.values() if not record.parked)
    gone = [version.service for version in versions if version and not version.is_worker]
    units = [f"end the job {job.service}" for job in found.borrowers]
    units += [f"remove {unit}" for unit in found.records]
    files = [f"delete {format_size(item.size)}: {item.label}" for item in doomed.values()]
    rest = ["remove sparkform's agent, settings, links and user"] if found.is_installed else []
    steps = [
        Step(StopEverything(list(GUARD_UNITS)), units, gone=gone),
        Step(Delete("delete", "files", list(doomed)), files),
        Step(Uninstall(list(map(Path, found.stores)), models), rest),
    ]
    return Plan(steps, [job for job in found.jobs if job in UNSTOPPABLE_JOBS], warnings=warnings)


def _whole(path: str) -> str:
    """The pieces of an unfinished download go or stay with it."""
    found = PurePosixPath(path)
    return str(found.with_suffix("")) if found.parent.name == "partial" else path


def _declared(node: Node, profile: Profile) -> set[str]:
    """Find what the fleet's files ask for, and the paths that they name."""
    store = store_of(node, profile)
    paths: list[object] = [build.folder for build in builds_of(node, profile)]
    paths += [f"{folder}.work" for folder in paths]
    paths += [worker_cache(member, store) for member in node.members if not member.holds_model]
    paths += [image.tag() for image in images_of(node)]
    paths += [wanted.tag for _, wanted in preparations(node, profile)]
    for files in wanted_sets(node):
        paths += [files.folder(store), *(partial_path(Path(store), f.digest) for f in files.files)]
    for service in node.spec.services.values():
        own = (profile.resolve(model.path) for model in service.models.values() if model.path)
        paths += [path.with_name(name) for path in own for name in shards_of(path.name)]
        variables = (value for value in service.env.values() if isinstance(value, str))
        paths += paths_among([*service.args, *service.command, *variables])
    return set(map(str, paths))
