"""What NVIDIA's updates have done to Sparks, and the cure for each."""

from sparkform.agent.memory_usage import held_back
from sparkform.fleet.node import Node
from sparkform.resources.machine.platform.facts import PlatformFacts
from sparkform.spec.problems import Invalid

GPU_HANG_CURE = "the driver does not answer; reboot"
DRIVER_595 = Invalid(
    "NVIDIA declared driver 595 unsupported on a Spark in June 2026",
    "see DGX OS's release notes, go back to the driver that they name, and list its package "
    "under `system.hold`",
)
_GPU_FAULTS = {
    "version mismatch": "the driver was updated and the old one is still loaded; reboot",
    "No devices were found": (
        "the driver cannot start the GPU, as after a plain `apt upgrade`; "
        "`sparkform ota` runs the dist-upgrade that NVIDIA asks for"
    ),
    "timed out": GPU_HANG_CURE,
    "couldn't communicate": "this kernel has no NVIDIA module; install it, or boot the last kernel",
}


def gpu_cure(report: str) -> str | None:
    """Give the cure for what nvidia-smi said."""
    return next((cure for sign, cure in _GPU_FAULTS.items() if sign in report), None)


def bare_kernel(kernel: str) -> Invalid:
    return Invalid(
        f"the next boot takes kernel {kernel}, which has no NVIDIA module and so no GPU",
        f"before any reboot, install linux-modules-nvidia-*-{kernel}, or remove that kernel",
    )


def moves(found: PlatformFacts) -> str:
    """List the versions that have moved. One that cannot be read now has not."""
    return ", ".join(
        f"{name} {found.last_healthy.get(name, 'none')} -> {version}"
        for name, version in found.versions.items()
        if found.last_healthy and found.last_healthy.get(name) != version
    )


def handover(kernel: str) -> Invalid:
    return Invalid(
        f"kernel {kernel} keeps about 9 GiB from the GPU for kexec handover, and breaks RDMA",
        "give the host `system: {kernel_args: [kho=off]}`, and run `sparkform ota`",
    )


def of_platform(node: Node, found: PlatformFacts) -> dict[str, Invalid]:
    """Find the faults with which a host still serves. A host's record holds their names."""
    hazards = {}
    if held_back(found.meminfo):
        hazards["handover"] = handover(found.versions["kernel"])
    if found.identity.is_spark and found.versions.get("driver", "").startswith("595."):
        hazards["driver 595"] = DRIVER_595
    if found.identity.release == "7.4.0" and node.fleet.links_of(node.name):
        cause = "DGX OS 7.4.0 came out with slow links between Sparks"
        hazards["slow links"] = Invalid(cause, "run `sparkform ota`")
    return hazards
