"""Judge an update before it is installed, and the host after it. Pure."""

import re
from collections.abc import Iterator, Mapping

from sparkform.agent.fwupd import Firmware
from sparkform.agent.records import UpdateProgress
from sparkform.resources.platform import hazards
from sparkform.resources.updates.facts import PendingUpdates
from sparkform.spec.problems import Invalid

_HANDOVER_KERNEL = r"7\.0\.0[-.]1019\b"
# NVIDIA's own package for `kho=off`.
_HANDOVER_CURE = "nvidia-spark-grub-kho"


def foreseen(pending: PendingUpdates) -> Iterator[Invalid]:
    """Find the known hazards that the update and its reboot would bring."""
    boot = pending.boot
    # Each as its name and its new version.
    words = (line.split() for line in pending.packages)
    coming = [f"{word[1]} {word[-1]}" for word in words if word[0] != "remove"]
    kernels = [] if boot.pinned else [one for one in coming if one.startswith("linux-")]
    kernels += [kernel for kernel in boot.kernels if kernel != boot.running]
    is_cured = "kho=off" in boot.arguments or any(one.startswith(_HANDOVER_CURE) for one in coming)
    if not is_cured and any(re.search(_HANDOVER_KERNEL, kernel) for kernel in kernels):
        yield hazards.handover("7.0.0-1019")
    if any(re.match(r"nvidia-driver(-595\b|\S* 595\.)", one) for one in coming):
        yield hazards.DRIVER_595


def stranding(pending: PendingUpdates) -> Invalid | None:
    """Find whether the update takes the GPU from a host that is held to an older kernel."""
    if kernel := pending.boot.pinned:
        modules = rf"remove (linux-modules-nvidia\S*-{re.escape(kernel)}) "
        if removed := re.findall(modules, "\n".join(pending.packages)):
            return Invalid(
                f"it boots kernel {kernel}, and the update removes {removed[0]}, and so its GPU",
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
