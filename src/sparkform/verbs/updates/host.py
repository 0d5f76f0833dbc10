"""Update the system in NVIDIA's order. The host remembers how far it got."""

from collections.abc import Callable, Sequence
from dataclasses import field

from sparkform.agent.deploy_lock import is_held_by
from sparkform.agent.fwupd import flash, read_firmware
from sparkform.agent.jobs import Job, Progress
from sparkform.agent.protocol import Request
from sparkform.agent.records import UpdateProgress, change_host_record
from sparkform.agent.system import Failure, boot_id, exclusively, run
from sparkform.resources.machine.packages.host import WHOLE_LISTS, Apt
from sparkform.resources.units.host import lifecycle, recovery, traffic
from sparkform.resources.units.host.loans import current_pauses, read_loans
from sparkform.resources.units.records import Version, kept_versions, read_records

JOB = "update"
_KEEP_EDITED_FILES = "-oDpkg::Options::=--force-confdef", "-oDpkg::Options::=--force-confold"


class DownloadUpdates(Job[None]):
    """Fetch the packages while the units still run."""

    proxy: str | None = field(compare=False, repr=False)

    def run(self, progress: Progress) -> None:
        _dist_upgrade(Apt(progress, self.proxy), "downloading packages", "--download-only")


class InstallUpdates(Job[None]):
    proxy: str | None = field(compare=False, repr=False)
    run_id: str = field(compare=False)
    # The names of those that the host has now.
    hazards: list[str] = field(compare=False)

    def run(self, progress: Progress) -> None:
        apt, awaits_reboot = Apt(progress, self.proxy), False
        if loans := read_loans():
            raise Failure(f"nothing was installed, since the job {loans[0].job} has begun")
        self._note(installed=False)
        progress("stopping services")
        try:
            # So no request loads a model meanwhile.
            with exclusively(recovery.LOCK):
                _stop_units(progress)
                _dist_upgrade(apt, "upgrading packages", *_KEEP_EDITED_FILES)
                self._note(installed=True, flashed=_flash(progress, apt.environment))
            awaits_reboot = is_held_by(self.run_id)
        finally:
            # After any failure, or with no one left to reboot it, the host serves again.
            if not awaits_reboot:
                ResumeAllUnits().run()

    def _note(self, installed: bool, flashed: Sequence[str] = ()) -> None:
        """One that follows an unfinished update is judged by how the host was before both."""
        with change_host_record() as record:
            begun = record.update or UpdateProgress(False, "", self.hazards)
            given = sorted({*begun.flashed, *flashed})
            record.update = UpdateProgress(installed, boot_id(), begun.hazards, given)


class StopUnits(Request[None]):
    limit_seconds = 2 * traffic.SILENT_SECONDS

    def run(self) -> None:
        _stop_units(lambda doing: None)


class ResumeAllUnits(Request[None]):
    def run(self) -> None:
        pauses = current_pauses()
        lifecycle.resume(*(v.unit for v in _kept() if not (v.is_on_demand or v.is_paused(pauses))))


class Reboot(Request[None]):
    def run(self) -> None:
        # A moment later, so that the reply gets out.
        timer = "--on-active=1", "--timer-property=AccuracySec=100ms"
        run("systemd-run", "--collect", "--quiet", *timer, "systemctl", "reboot")


class FinishUpdate(Request[None]):
    def run(self) -> None:
        with change_host_record() as record:
            record.update = None


def _kept() -> list[Version]:
    """The gateway is left out: it goes on routing to the other hosts."""
    return [one for one in kept_versions(read_records()) if not one.is_essential]


def _stop_units(progress: Callable[[str], None]) -> None:
    if units := [version.unit for version in _kept()]:
        with traffic.drained(_kept(), progress):
            run("systemctl", "stop", *units, check=False)
        # A head whose worker went first has not crashed.
        run("systemctl", "reset-failed", *units, check=False)


def _dist_upgrade(apt: Apt, doing: str, *options: str) -> None:
    if log := apt("updating the package lists", "update", WHOLE_LISTS):
        raise Failure("apt could not read every source, and half an update is worse than none", log)
    log = apt(doing, "dist-upgrade", "--yes", *options)
    if log and "--fix-broken" in log:
        # An earlier upgrade broke off between packages that need each other.
        log = apt(doing, "dist-upgrade", "--yes", "--fix-broken", *options)
    if log:
        raise Failure("`apt dist-upgrade` failed", log)


def _flash(progress: Progress, environment: dict[str, str]) -> list[str]:
    """Ask again, since the new packages may have cured a fwupd that hung."""
    progress("asking fwupd")
    if offers := list(read_firmware(environment).offers):
        progress("flashing firmware")
        flash(environment)
    return offers
