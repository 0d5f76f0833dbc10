"""Read what the next boot will bring, and the updates that apt and fwupd have for a host."""

import os
import re
import tempfile
from dataclasses import field
from pathlib import Path

from sparkform.agent.fwupd import ASKING_SECONDS, Firmware, read_firmware
from sparkform.agent.grub import coming_boots
from sparkform.agent.paths import AWAITING_REBOOT
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import UpdateProgress, host_record
from sparkform.agent.system import Failure, boot_id, read_text, run
from sparkform.resources.machine.packages.host import WHOLE_LISTS
from sparkform.resources.machine.platform.facts import gpu_report

_GRUB = Path("/boot/grub")
# At the first boot after some updates, this upgrades the driver's modules and reboots again.
_SECOND_UPDATE = "nvidia-spark-run-apt-upgrade-once.service"
# With lists of its own, apt needs no lock, runs no hook, and is left as it was.
_APART = """Dir::State::Lists "{}";
Dir::Cache::pkgcache "";
Dir::Cache::srcpkgcache "";
#clear APT::Update;
"""


class Boot(Data):
    id: str
    # A kernel that a coming boot takes, if that has no NVIDIA module and the host needs one.
    bare_kernel: str | None
    wants_reboot: bool
    # Neither going down, nor in an update that may take it down again.
    is_settled: bool
    # How far an unfinished `ota` got.
    update: UpdateProgress | None
    running: str = ""
    # The kernels that the coming boots may take, and of those one that is not the newest.
    kernels: list[str] = field(default_factory=list)
    pinned: str | None = None
    # The next boot's command line.
    arguments: list[str] = field(default_factory=list)
    # Whether the owner's settings are all that wants a reboot.
    only_settings: bool = False

    @property
    def awaits_reboot(self) -> bool:
        return bool(self.update and self.update.installed and self.update.boot == self.id)

    @property
    def is_halfway(self) -> bool:
        return bool(self.update and not self.update.installed)


class ReadBoot(Query[Boot]):
    gpu: bool
    asks_driver: bool = True
    # The kernel that it was held to before an upgrade, for a host whose boot menu cannot be read.
    pinned: str | None = None

    def run(self) -> Boot:
        images = re.findall(r"(?m)^vmlinuz-(.+)", run("ls", "-v", "/boot", check=False).stdout)
        running = run("uname", "-r").stdout.strip()
        menu = coming_boots(read_text(_GRUB / "grub.cfg"), read_text(_GRUB / "grubenv"))
        wants_reboot = Path("/run/reboot-required").exists()
        kernels = [entry.kernel for entry in menu]
        kernels = kernels or guess_kernels(images, running, wants_reboot, self.pinned)
        bare = (k for k in kernels if not any(Path("/lib/modules", k).rglob("nvidia.ko*")))
        activity = run("systemctl", "is-system-running", check=False).stdout.strip()
        queued = run("systemctl", "list-jobs", "--no-legend", _SECOND_UPDATE, check=False).stdout
        is_leaving = _SECOND_UPDATE in queued or Path("/run/systemd/shutdown/scheduled").exists()
        has_new_driver = self.gpu and self.asks_driver and "mismatch" in gpu_report()[1]
        has_new_settings = bool(read_text(AWAITING_REBOOT))
        return Boot(
            id=boot_id(),
            bare_kernel=next(bare, None) if self.gpu else None,
            wants_reboot=wants_reboot or has_new_driver or has_new_settings,
            only_settings=has_new_settings and not (wants_reboot or has_new_driver),
            is_settled=activity in ("starting", "running", "degraded") and not is_leaving,
            update=host_record().update,
            running=running,
            kernels=kernels,
            pinned=next((kernel for kernel in kernels if kernel in images[:-1]), None),
            arguments=menu[0].arguments if menu else read_text(Path("/proc/cmdline")).split(),
        )


class PackageChange(Data):
    name: str
    # Its versions. One is empty if it is being installed or removed.
    old: str
    new: str

    def __str__(self) -> str:
        if self.old and self.new:
            return f"upgrade {self.name} {self.old} -> {self.new}"
        return f"install {self.name} {self.new}" if self.new else f"remove {self.name} {self.old}"


class PendingUpdates(Data):
    boot: Boot
    packages: list[PackageChange]
    firmware: Firmware = field(default_factory=Firmware)

    @property
    def updates(self) -> list[str]:
        """Firmware that an unfinished update has flashed is not worth another reboot."""
        flashed = self.boot.update.flashed if self.boot.update else []
        offers = (line for line in self.firmware.offers if line not in flashed)
        return [*map(str, self.packages), *offers]

    @property
    def is_due(self) -> bool:
        """Whether there is anything to install or to reboot into."""
        boot = self.boot
        return bool(self.updates or boot.is_halfway or boot.awaits_reboot or boot.wants_reboot)


class ReadUpdates(Query[PendingUpdates]):
    gpu: bool
    proxy: str | None = field(repr=False)

    limit_seconds = 400

    def run(self) -> PendingUpdates:
        boot, environment = ReadBoot(self.gpu).run(), _environment(self.proxy)
        try:
            return PendingUpdates(boot, _packages(environment), read_firmware(environment))
        except Failure:
            # Halfway through an upgrade, apt may be unable to say.
            if not boot.is_halfway:
                raise
            return PendingUpdates(boot, [])


class ReadFirmware(Query[Firmware]):
    proxy: str | None = field(repr=False)

    limit_seconds = 3 * ASKING_SECONDS

    def run(self) -> Firmware:
        return read_firmware(_environment(self.proxy))


def guess_kernels(
    images: list[str], running: str, wants_reboot: bool, pinned: str | None
) -> list[str]:
    """With no boot menu to read: the newest, and an older one that runs for no other reason."""
    held = pinned or (None if wants_reboot else running)
    return [kernel for kernel in images if kernel in (held, images[-1])]


def parse_simulation(simulation: str) -> list[PackageChange]:
    steps = re.findall(r"^(Inst|Remv) (\S+)(?: \[(\S+)\])?(?: \((\S+))?", simulation, re.MULTILINE)
    return [PackageChange(name, old, new if do == "Inst" else "") for do, name, old, new in steps]


def _environment(proxy: str | None) -> dict[str, str]:
    return os.environ | ({"http_proxy": proxy, "https_proxy": proxy} if proxy else {})


def _packages(environment: dict[str, str]) -> list[PackageChange]:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        run("cp", "-a", "/var/lib/apt/lists", folder)
        (folder / "conf").write_text(_APART.format(folder / "lists"))
        apart = "-c", folder / "conf"
        run("apt-get", "update", "-qq", *apart, WHOLE_LISTS, env=environment, timeout=200)
        return parse_simulation(run("apt-get", "--simulate", "dist-upgrade", *apart).stdout)
