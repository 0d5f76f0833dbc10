"""Judge whether a host's GPU, memory, disk and ports can carry what it is to run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from sparkform.agent.system import format_size
from sparkform.fleet.advice import model_problems, overfilled
from sparkform.fleet.node import Member, Node
from sparkform.fleet.plan import Plan
from sparkform.fleet.workload import Workload
from sparkform.resources.content.builds.desired import builds_of
from sparkform.resources.content.builds.facts import BuildFacts
from sparkform.resources.content.models.desired import (
    host_files,
    store_of,
    wanted_sets,
    worker_cache,
)
from sparkform.resources.content.models.facts import ModelFacts
from sparkform.resources.content.models.plan import in_cache, missing
from sparkform.resources.machine.links.host import netplan
from sparkform.resources.machine.platform import hazards
from sparkform.resources.machine.platform.facts import PlatformFacts
from sparkform.resources.units import drop_ins
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host import recovery
from sparkform.resources.units.secret_files import choose_files
from sparkform.resources.workloads.kind import kind_of
from sparkform.resources.workloads.managed.plan import OwnersUnits, clashes
from sparkform.spec import Problem
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import GIB
from sparkform.verbs.updates import host as updates

# Left free for logs and the system.
DISK_MARGIN = GIB
_OLDEST_CUDA_FOR_GB10 = 12, 9


@dataclass(frozen=True)
class HostFacts:
    platform: PlatformFacts
    builds: BuildFacts
    stored: ModelFacts
    units: UnitFacts
    owners: OwnersUnits


def plan(node: Node, found: HostFacts) -> Plan:
    platform = found.platform
    made = Plan(problems=list(_problems(node, found)))
    if moved := hazards.moves(platform):
        made.notes.append(f"since it was last healthy: {moved}{_consequence(node, found)}")
    made.warnings += map(str, hazards.of_platform(node, platform).values())
    if platform.profile.gpu and not platform.identity.is_spark:
        cause = "the budget assumes that CPU and GPU share one pool"
        made.warnings.append(f"{describe(platform)}: {cause}")
    made.wait_for = [
        job for job in platform.jobs if job in (recovery.JOB, netplan.JOB, updates.JOB)
    ]
    return made


def describe(found: PlatformFacts) -> str:
    identity, gpu = found.identity, found.profile.gpu
    facts = [
        "a DGX Spark" if identity.is_spark else "not a DGX Spark",
        identity.product,
        identity.release and f"DGX OS {identity.release}",
        f"{gpu.name} with driver {gpu.driver}" if gpu else None,
        format_size(found.profile.memory),
    ]
    return ", ".join(filter(None, facts))


def _consequence(node: Node, found: HostFacts) -> str:
    profile = found.platform.profile
    if not node.sources_to_compile or (node.spec.uses_gpu and not profile.gpu):
        return ""
    is_built = all(build.id in found.builds.builds for build in builds_of(node, profile))
    return "; llama.cpp needs no rebuild" if is_built else "; llama.cpp needs a new build"


def _problems(node: Node, found: HostFacts) -> Iterator[Problem]:
    platform = found.platform
    units = [one.unit for one in node.workloads if not one.is_essential]
    for error in (
        *_accelerator(node, platform),
        *_disks(node, found),
        *clashes(node, found.owners, platform),
        *drop_ins.objections([*units, *found.owners.staying], found.units.drop_ins),
    ):
        yield node.fleet.problem(error, "hosts", node.name)
    budget = found.owners.budget(least := node.unsized, platform)
    yield from model_problems(node, budget.total)
    yield from overfilled(least, budget)
    for one in node.workloads:
        yield from (node.fleet.problem(error, *one.at) for error in _of_workload(one, found))
    for member in node.members:
        errors = _of_member(member, found, budget.claims[member.label].total)
        yield from (node.fleet.problem(error, *member.at) for error in errors)


def _of_member(member: Member, found: HostFacts, claim: int) -> Iterator[Invalid]:
    platform, foreign, host = found.platform, found.stored.foreign, member.node.name
    if member.second_port and (holder := platform.listeners.get(member.second_port)):
        cause = f"{holder} listens on port {member.second_port}, which the lock gives it too"
        yield Invalid(cause, "stop it, or change that port in the lock file")
    paths = {str(f): key for key, fs in host_files(member, platform.profile).items() for f in fs}
    for path, key in paths.items():
        if path not in foreign:
            fix = "check the path; a file on the controller is written {file: PATH}"
            yield Invalid(f"{host} has no {path}", fix, at=(key,))
        elif not foreign[path].is_public:
            cause = f"the engine's user may not read {path} on {host}"
            yield Invalid(cause, "run `chmod o+r` on it; its folders may stay private", at=(key,))
    size = sum(foreign[path].size for path in paths if path in foreign)
    if size > claim:
        cause = f"is less than the {format_size(size)} that its files alone take"
        yield Invalid(cause, "raise it", at=("memory",))


def _of_workload(workload: Workload, found: HostFacts) -> Iterator[Invalid]:
    try:
        choose_files(workload.unit, kind_of(workload).secrets(workload), found.units)
    except Invalid as error:
        yield error
    for port in workload.ports:
        if holder := found.platform.listeners.get(port):
            cause = f"{holder} already listens on port {port} of {workload.node.name}"
            yield Invalid(cause, "stop it, or change `port`", at=("port",))


def _accelerator(node: Node, found: PlatformFacts) -> Iterator[Invalid]:
    gpu, cuda = found.profile.gpu, found.profile.cuda
    if not node.spec.uses_gpu:
        return
    if gpu is None:
        fix = "name a Spark, or set `accelerator: cpu` to serve from the CPU"
        if found.identity.is_spark:
            fix = "reinstall the driver of DGX OS, and reboot"
        fix = hazards.gpu_cure(found.gpu_report) or fix
        said = found.gpu_report.partition("\n")[0]
        yield Invalid(f"{node.name} has no usable GPU ({said})", fix, at=("accelerator",))
    elif node.sources_to_compile and (
        cuda is None or (gpu.capability >= (12, 1) and cuda.version < _OLDEST_CUDA_FOR_GB10)
    ):
        has = f"only CUDA {'.'.join(map(str, cuda.version))}, at {cuda.nvcc}" if cuda else "no nvcc"
        fix = "install cuda-toolkit-13-0, or use `llama_cpp: {prebuilt: FOLDER}`"
        yield Invalid(f"{node.name} has {has}, and cannot compile for its {gpu.name}", fix)


def _disks(node: Node, found: HostFacts) -> Iterator[Invalid]:
    profile, stored = found.platform.profile, found.stored
    store = store_of(node, profile)
    for mount in stored.unmounted:
        yield Invalid(f"{mount} is not mounted on {node.name}", "mount it", at=("storage",))
    needs: Counter[int] = Counter()
    for file in (file for files in wanted_sets(node) for file in missing(files, stored)):
        cached = in_cache(file, stored)
        if not (cached and cached.is_public and cached.device == stored.disk.device):
            needs[stored.disk.device] += max(file.size - stored.arrived(file.digest), 1)
    for member in (member for member in node.members if not member.holds_model):
        cache = f"{worker_cache(member, PurePosixPath())}/"
        # Small tensors are never cached, so a cache in use is taken to be complete.
        if not any(path.startswith(cache) for path in stored.sizes):
            needs[stored.disk.device] += member.claim(node.total_memory()).weights
    for build in builds_of(node, profile):
        needs[found.builds.disk.device] += 0 if build.id in found.builds.builds else build.disk
    disks = {
        found.builds.disk.device: ("/opt", found.builds.disk),
        stored.disk.device: (str(store), stored.disk),
    }
    for device, (place, disk) in disks.items():
        if needs[device] and needs[device] + DISK_MARGIN > disk.free:
            cause = (
                f"{node.name} needs {format_size(needs[device] + DISK_MARGIN)} of disk "
                f"for {place}, and has {format_size(disk.free)}"
            )
            yield Invalid(cause, "run `sparkform prune`, or move `storage`", at=("storage",))
