"""Read what the next boot will bring, and the updates that apt and fwupd have for a host."""

import json
import os
import re
import shutil
import tempfile
from dataclasses import field
from pathlib import Path

from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import UpdateProgress, host_record
from sparkform.agent.system import Failure, run, tail
from sparkform.resources.packages.host import WHOLE_LISTS
from sparkform.resources.platform.facts import gpu_report

# Without --no-reboot-check, --assume-yes would also answer "Restart now?".
FWUPD_OPTIONS = "--assume-yes", "--no-reboot-check", "--no-unreported-check", "--no-metadata-check"
NOTHING_TO_DO = 2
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
    # The kernel that the next boot takes, if that has no NVIDIA module and the host needs one.
    bare_kernel: str | None
    wants_reboot: bool
    # Neither going down, nor in an update that may take it down again.
    is_settled: bool
    # How far an unfinished `ota` got.
    update: UpdateProgress | None

    @property
    def awaits_reboot(self) -> bool:
        return bool(self.update and self.update.installed and self.update.boot == self.id)

    @property
    def is_halfway(self) -> bool:
        return bool(self.update and not self.update.installed)


class ReadBoot(Query[Boot]):
    gpu: bool

    def run(self) -> Boot:
        # GRUB boots the highest version.
        images = run("ls", "-v", "/boot", check=False).stdout
        kernel = next(reversed(re.findall(r"(?m)^vmlinuz-(.+)", images)), None)
        is_bare = self.gpu and not any(Path(f"/lib/modules/{kernel}").rglob("nvidia.ko*"))
        activity = run("systemctl", "is-system-running", check=False).stdout.strip()
        queued = run("systemctl", "list-jobs", "--no-legend", _SECOND_UPDATE, check=False).stdout
        is_leaving = _SECOND_UPDATE in queued or Path("/run/systemd/shutdown/scheduled").exists()
        has_new_driver = self.gpu and "mismatch" in gpu_report()[1]
        return Boot(
            id=boot_id(),
            bare_kernel=kernel if is_bare else None,
            wants_reboot=Path("/run/reboot-required").exists() or has_new_driver,
            is_settled=activity in ("starting", "running", "degraded") and not is_leaving,
            update=host_record().update,
        )


class PendingUpdates(Data):
    boot: Boot
    # One line for each package and device.
    updates: list[str]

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
        proxies = {"http_proxy": self.proxy, "https_proxy": self.proxy} if self.proxy else {}
        boot, environment = ReadBoot(self.gpu).run(), os.environ | proxies
        try:
            return PendingUpdates(boot, _packages(environment) + _firmware(environment))
        except Failure:
            # Halfway through an upgrade, apt may be unable to say.
            if not boot.is_halfway:
                raise
            return PendingUpdates(boot, [])


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def parse_simulation(simulation: str) -> list[str]:
    steps = re.findall(r"^(Inst|Remv) (\S+)(?: \[(\S+)\])?(?: \((\S+))?", simulation, re.MULTILINE)
    return [
        f"remove {name} {old}"
        if action == "Remv"
        else f"upgrade {name} {old} -> {new}"
        if old
        else f"install {name} {new}"
        for action, name, old, new in steps
    ]


def parse_firmware(output: str) -> list[str]:
    """Warnings may stand around the JSON."""
    listing = re.search(r"^\{.*^\}", output, re.MULTILINE | re.DOTALL)
    return [
        f"flash {device['Name']} {device.get('Version', '')} -> {device['Releases'][0]['Version']}"
        for device in (json.loads(listing[0]).get("Devices", ()) if listing else ())
        if device.get("Releases")
    ]


def _packages(environment: dict[str, str]) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        run("cp", "-a", "/var/lib/apt/lists", folder)
        (folder / "conf").write_text(_APART.format(folder / "lists"))
        apart = "-c", folder / "conf"
        run("apt-get", "update", "-qq", *apart, WHOLE_LISTS, env=environment, timeout=200)
        return parse_simulation(run("apt-get", "--simulate", "dist-upgrade", *apart).stdout)


def _firmware(environment: dict[str, str]) -> list[str]:
    if not shutil.which("fwupdmgr"):
        return []
    for verb in (["refresh"], ["get-updates", "--json"]):
        # Mismatched packages have made it hang.
        done = run("fwupdmgr", *FWUPD_OPTIONS, *verb, check=False, timeout=40, env=environment)
    if done.returncode not in (0, NOTHING_TO_DO):
        raise Failure("`fwupdmgr get-updates` failed", tail(done.stdout))
    return parse_firmware(done.stdout)
