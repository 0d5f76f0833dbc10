from dataclasses import replace

import pytest

from sparkform.agent.fwupd import Firmware
from sparkform.agent.records import UpdateProgress
from sparkform.resources.machine.platform.hazards import DRIVER_595
from sparkform.verbs.updates.facts import Boot, PackageChange, PendingUpdates
from sparkform.verbs.updates.hazards import foreseen, gpu_loss, harms, objection

OLD, BAD = "6.17.0-1032-nvidia", "7.0.0-1019-nvidia"
BOOT = Boot("now", None, False, True, None, OLD, [OLD])
KERNEL = PackageChange(f"linux-image-{BAD}", "", "7.0.0-1019.19~24.04.2")
FLASH = "flash EC 2.4 -> 2.5"


@pytest.mark.parametrize(
    ("packages", "boot", "sign"),
    [
        ([KERNEL], {}, "kho=off"),
        (
            [PackageChange("linux-nvidia-hwe-24.04", "6.17.0-1032.32", "7.0.0-1019.19")],
            {},
            "kho=off",
        ),
        pytest.param([], {"kernels": [BAD]}, "kho=off", id="installed, and not yet booted"),
        ([], {"kernels": [BAD], "running": BAD}, None),
        ([KERNEL, PackageChange("nvidia-spark-grub-kho", "", "1.0-1")], {}, None),
        ([KERNEL], {"arguments": ["ro", "kho=off"]}, None),
        ([KERNEL], {"pinned": OLD}, None),
        ([replace(KERNEL, old=KERNEL.new, new="")], {}, None),
        ([PackageChange("linux-nvidia", "7.0.0-1019.19", "7.0.0-1025.25")], {}, None),
        ([PackageChange("nvidia-driver-595-open", "", "595.58.03-0ubuntu1")], {}, "driver 595"),
        ([PackageChange("nvidia-driver", "595.58.03", "610.43.02")], {}, None),
    ],
)
def test_a_known_hazard_is_foreseen(packages, boot, sign):
    found = foreseen(PendingUpdates(replace(BOOT, **boot), packages))
    assert [sign in str(hazard) for hazard in found] == ([True] if sign else [])


@pytest.mark.parametrize(
    ("update", "is_stopped"),
    [
        (None, True),
        pytest.param(UpdateProgress(True, "an earlier boot", [], []), True, id="a further one"),
        pytest.param(UpdateProgress(False, "now", [], []), False, id="half installed"),
        pytest.param(UpdateProgress(True, "now", [], []), False, id="awaits its reboot"),
    ],
)
def test_one_hosts_hazard_stops_its_whole_wave_unless_it_has_begun(update, is_stopped):
    rollout = {"a": PendingUpdates(BOOT, [])}
    assert objection(rollout) is None
    reason = objection(rollout | {"b": PendingUpdates(replace(BOOT, update=update), [KERNEL])})
    assert ("hazard to b" in str(reason) and "--accept-hazards" in reason) == is_stopped


@pytest.mark.parametrize(("pinned", "is_stranded"), [(OLD, True), (None, False), (BAD, False)])
def test_the_modules_of_a_kernel_that_a_host_is_held_to_must_stay(pinned, is_stranded):
    removal = PackageChange(f"linux-modules-nvidia-580-open-{OLD}", "6.17.0-1032.32", "")
    assert bool(gpu_loss(PendingUpdates(replace(BOOT, pinned=pinned), [removal]))) == is_stranded


@pytest.mark.parametrize(
    ("had", "flashed", "offers", "signs"),
    [
        ([], [], {}, ["brought a hazard"]),
        (["driver 595"], [FLASH], {}, []),
        (["driver 595"], [FLASH], {FLASH: "no space"}, ["did not take (no space)"]),
        pytest.param(["driver 595"], [FLASH], {"flash EC 2.5 -> 2.6": ""}, [], id="its next step"),
    ],
)
def test_only_what_the_update_did_counts_against_it(had, flashed, offers, signs):
    begun = UpdateProgress(True, "before", had, flashed)
    found = harms(begun, {"driver 595": DRIVER_595}, Firmware(offers))
    assert all(sign in harm for sign, harm in zip(signs, found, strict=True))


def test_firmware_that_did_not_take_is_worth_no_second_reboot():
    pending = PendingUpdates(BOOT, [], Firmware({FLASH: ""}))
    rebooted = replace(BOOT, update=UpdateProgress(True, "before", [], [FLASH]))
    assert pending.is_due and not replace(pending, boot=rebooted).is_due
