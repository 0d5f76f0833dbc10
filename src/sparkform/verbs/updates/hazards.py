"""Judge an update before it is installed, and the host after it. Pure."""

import re
from collections.abc import Iterator, Mapping

from sparkform.agent.fwupd import Firmware
from sparkform.agent.records import UpdateProgress
from sparkform.resources.machine.platform import hazards
from sparkform.spec.problems import Invalid
from sparkform.verbs.updates.facts import PendingUpdates

_HANDOVER_KERNEL = r"7\.0\.0[-.]1019\b"
# NVIDIA's own package for `kho=off`.
_HANDOVER_CURE = "nvidia-spark-grub-kho"
_DRIVER_595 = Invalid(
    hazards.DRIVER_595.cause, "list the installed driver's package under `system.hold`"
)
TO_ACCEPT = (
    "To go on regardless, add --accept-hazards, or for bare pyinfra set SPARKFORM_ACCEPT_HAZARDS=1."
)


def foreseen(pending: PendingUpdates) -> Iterator[Invalid]:
    """Find the known hazards that the update and its reboot would bring."""
    boot = pending.boot
    coming = [package for package in pending.packages if package.new]
    kernels = [kernel for kernel in boot.kernels if kernel != boot.running]
    if not boot.pinned:
        kernels += [text for p in coming if p.name.startswith("linux-") for text in (p.name, p.new)]
    is_cured = "kho=off" in boot.arguments or any(p.name == _HANDOVER_CURE for p in coming)
    if not is_cured and any(re.search(_HANDOVER_KERNEL, kernel) for kernel in kernels):
        yield hazards.handover("7.0.0-1019")
    drivers = [package for package in coming if package.name.startswith("nvidia-driver")]
    if any(p.new.startswith("595.") or re.match(r"nvidia-driver-595\b", p.name) for p in drivers):
        yield _DRIVER_595


def objection(rollout: Mapping[str, PendingUpdates]) -> str | None:
    """Say why a wave's update must not begin. One that is half done can only be finished."""
    found = [
        f"the update would bring a known hazard to {host}: {hazard}"
        for host, pending in rollout.items()
        if not (pending.boot.is_halfway or pending.boot.awaits_reboot)
        for hazard in foreseen(pending)
    ]
    return "\n".join([*found, TO_ACCEPT]) if found else None


def gpu_loss(pending: PendingUpdates) -> Invalid | None:
    """Find whether the update takes the GPU from a host that is held to an older kernel."""
    kernel = pending.boot.pinned
    for name in (package.name for package in pending.packages if not package.new):
        if kernel and name.startswith("linux-modules-nvidia") and name.endswith(f"-{kernel}"):
            return Invalid(
                f"it boots kernel {kernel}, and the update removes {name}, and so its GPU",
                "let it boot the newest kernel, or list that package under `system.hold`",
            )
    return None


def harms(begun: UpdateProgress, found: Mapping[str, Invalid], firmware: Firmware) -> list[str]:
    """List the hazards that a host has gained, and the firmware that it did not take."""
    gained = (hazard for name, hazard in found.items() if name not in begun.hazards)
    return [f"the update brought a hazard: {hazard}" for hazard in gained] + [
        f"fwupd still offers to {line}, so that did not take{error and f' ({error})'}; "
        "run `sudo fwupdmgr upgrade` on the host, and reboot it"
        for line, error in firmware.offers.items()
        if line in begun.flashed
    ]
