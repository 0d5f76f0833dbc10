"""What NVIDIA's updates have done to Sparks, and the cure for each."""

from collections.abc import Iterator

from sparkform.fleet.node import Node
from sparkform.resources.platform.facts import PlatformFacts
from sparkform.spec.problems import Invalid

_GPU_FAULTS = {
    "version mismatch": "the driver was updated and the old one is still loaded; reboot",
    "No devices were found": (
        "the driver cannot start the GPU, as after a plain `apt upgrade`; "
        "`sparkform ota` runs the dist-upgrade that NVIDIA asks for"
    ),
    "timed out": "the driver does not answer; reboot",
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


def of_platform(node: Node, found: PlatformFacts) -> Iterator[Invalid]:
    """Find the faults with which a host still serves."""
    if found.meminfo.get("CmaFree", 0) > found.meminfo.get("CmaTotal", 0):
        yield Invalid(
            f"kernel {found.versions['kernel']} holds back about 9 GiB and breaks RDMA "
            "(CmaFree is above CmaTotal)",
            "add `kho=off` to the kernel's command line, or boot the last 6.17 kernel",
        )
    if found.identity.is_spark and found.versions.get("driver", "").startswith("595."):
        yield Invalid(
            "NVIDIA declared driver 595 unsupported on a Spark in June 2026",
            "see DGX OS's release notes, and go back to the driver that they name",
        )
    if found.identity.release == "7.4.0" and node.fleet.links_of(node.name):
        yield Invalid("DGX OS 7.4.0 came out with slow links between Sparks", "run `sparkform ota`")
