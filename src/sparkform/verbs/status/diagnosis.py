"""What is wrong with a host, each fault with its cure. Pure."""

from collections.abc import Iterator

from sparkform.agent import gpu_clock
from sparkform.agent.memory_usage import RETAINED_BYTES, driver_share
from sparkform.agent.system import format_size
from sparkform.fleet.node import Node
from sparkform.resources.content.builds.desired import builds_of, cuda_architecture
from sparkform.resources.content.models import plan as models
from sparkform.resources.content.models.desired import wanted_sets
from sparkform.resources.machine.links.desired import known_ports
from sparkform.resources.machine.links.facts import Wiring
from sparkform.resources.machine.links.host.netplan import Proof
from sparkform.resources.machine.links.plan import drift, proofs_of
from sparkform.resources.machine.platform import hazards
from sparkform.resources.machine.platform.facts import PlatformFacts
from sparkform.resources.workloads.states import APPLY
from sparkform.spec.problems import Invalid
from sparkform.verbs.preflight.plan import HostFacts
from sparkform.verbs.status.facts import Vitals
from sparkform.verbs.updates.facts import Boot

_OTA = "run `sparkform ota`"


def of_system(node: Node, found: PlatformFacts, boot: Boot, vitals: Vitals) -> Iterator[Invalid]:
    yield from hazards.of_platform(node, found).values()
    if moved := hazards.moves(found):
        yield Invalid(f"its system has changed since it was last healthy: {moved}", APPLY)
    if boot.bare_kernel:
        yield hazards.bare_kernel(boot.bare_kernel)
    elif boot.wants_reboot and not (boot.update or boot.only_settings):
        yield Invalid("an update is waiting for a reboot", _OTA)
    if boot.update:
        yield Invalid("an update was begun and not finished", f"{_OTA} again")
    if vitals.unconfigured:
        yield Invalid(f"an upgrade left {', '.join(vitals.unconfigured)} half installed", _OTA)
    if len(vitals.fwupd_versions) > 1:
        cause = "fwupd and its library differ in version, which has made fwupdmgr hang"
        yield Invalid(cause, "run `sudo apt install fwupd`")
    if vitals.gpu_error and not found.profile.gpu:
        cure = f"{_OTA}; if it stays, unplug the power supply for a few minutes"
        yield Invalid(f"the kernel logged `{vitals.gpu_error[:160]}`", cure)
    if finding := gpu_clock.judge(vitals.clock):
        yield Invalid(*finding)


def of_memory(node: Node, found: PlatformFacts, vitals: Vitals) -> Iterator[Invalid]:
    if found.profile.gpu and (hang := found.gpu_hang or vitals.gpu_hang):
        yield Invalid(f"{hang}, so what is on the GPU is not known", hazards.GPU_HANG_CURE)
    if vitals.gpu_processes is not None:
        retained = driver_share(found.meminfo, sum(s for _, s in vitals.gpu_processes.values()))
        if retained > node.spec.memory.reserve + RETAINED_BYTES:
            cure = "run `echo 3 | sudo tee /proc/sys/vm/drop_caches`; if it stays, reboot"
            yield Invalid(f"the GPU driver holds {format_size(retained)} for no process", cure)
    if (available := found.meminfo["MemAvailable"]) < node.spec.memory.reserve // 2:
        cure = "stop what runs beside the services, or lower a service's `context` or `memory`"
        yield Invalid(f"only {format_size(available)} of memory is left, and it may freeze", cure)


def of_files(node: Node, found: HostFacts) -> Iterator[Invalid]:
    for files in wanted_sets(node):
        missing = models.missing(files, found.stored)
        if damage := models.damage(files, found.stored):
            yield from (Invalid(fault, APPLY) for fault in damage)
        elif arrived := sum(found.stored.arrived(file.digest) for file in missing):
            state = "is at" if any(files.id in job for job in found.platform.jobs) else "stopped at"
            cause = f"the download of {files.label} {state} {format_size(arrived)}"
            yield Invalid(f"{cause} of {format_size(files.size)}", f"{APPLY}, which resumes it")
        elif missing:
            yield Invalid(f"{files.label} is not there", APPLY)
        for file in models.touched(files, found.stored):
            yield Invalid(f"{file.name} was written to since it was hashed", APPLY)
    gpu = (profile := found.platform.profile).gpu
    for build in builds_of(node, profile) if gpu or not node.spec.uses_gpu else ():
        asked = build.cmake.get("CMAKE_CUDA_ARCHITECTURES", "native")
        if gpu and asked != "native" and "".join(map(str, gpu.capability)) not in asked:
            cause = f"{build.label} is not for this GPU's {cuda_architecture(gpu.capability)}"
            yield Invalid(cause, "remove CMAKE_CUDA_ARCHITECTURES from `cmake`")
        elif build.id not in found.builds.builds:
            state = "is damaged" if build.id in found.builds.damaged else "is not on this host yet"
            yield Invalid(f"{build.label} {state}", APPLY)


def pings(node: Node) -> list[Proof]:
    proofs = (proof for link in node.fleet.links_of(node.name) for proof in proofs_of(node, link))
    return [Proof(proof.address, proof.mtu, [peer]) for proof in proofs for peer in proof.peers]


def of_link(node: Node, link: int, wiring: Wiring, vitals: Vitals) -> list[Invalid]:
    try:
        port = known_ports(node, wiring)[link]
    except Invalid as fault:
        return [fault]
    if port is None:
        return [Invalid(f"the link {node.fleet.links[link]} is not set up", APPLY)]
    if differences := drift(node, wiring, {link: port}):
        return [Invalid(difference, APPLY) for difference in differences.values()]
    return [
        Invalid(
            f"packets of {node.mtu(link)} bytes do not reach {peer} over the link",
            "check the cable, the peer's own status, and any switch's MTU",
        )
        for peer in node.fleet.links[link].hosts
        if vitals.silent & {str(address.ip) for address in node.peer(peer).addresses(link)}
    ]
