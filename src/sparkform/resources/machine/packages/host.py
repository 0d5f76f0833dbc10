"""Install apt packages, in turn with whatever else on the host uses apt."""

import os
import re
import time
from dataclasses import field
from pathlib import Path

from sparkform.agent.jobs import Job, Progress
from sparkform.agent.records import Enablement, change_host_record
from sparkform.agent.system import Failure, process_stat, run, tail
from sparkform.agent.systemd import is_up, unit_states
from sparkform.resources.machine.packages.facts import state_of_lists

JOB = "packages"
PATIENCE_SECONDS = 1800
_LOCKS = (
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/apt/lists/lock",
    "/var/cache/apt/archives/lock",
)
# The driver, CUDA and Docker move only in an update of the system.
_PLATFORM = r"\S*(?:nvidia|cuda)\S*|docker\S*|containerd\S*|linux-(?:image|modules)\S*"
_INSTALL = "install", "--yes", "--no-install-recommends", "--no-upgrade", "--no-remove"
# By default, a source that cannot be reached is only a warning.
WHOLE_LISTS = "-oAPT::Update::Error-Mode=any"
_PASSING = re.compile("Failed to fetch|Unable to fetch|returned an error code")


class Apt:
    """apt-get, asking nothing and waiting for its lock."""

    def __init__(self, progress: Progress, proxy: str | None) -> None:
        self.progress = progress
        self.environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C"}
        self.environment |= {"NEEDRESTART_SUSPEND": "1"}
        self.environment |= {"http_proxy": proxy, "https_proxy": proxy} if proxy else {}

    def __call__(self, doing: str, *arguments: str) -> str | None:
        """None if it worked, and otherwise its output."""
        log = self._run(doing, *arguments)
        if log and "dpkg --configure -a" in log:
            # After a power cut, apt does nothing until this has run.
            self.progress("finishing an interrupted installation")
            run("dpkg", "--force-confold", "--configure", "-a", check=False, env=self.environment)
            return self._run(doing, *arguments)
        return log

    def _run(self, doing: str, *arguments: str) -> str | None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            if not (holder := _lock_holder()):
                self.progress(doing)
                done = run("apt-get", *arguments, check=False, env=self.environment)
                if "Could not get lock" not in done.stdout:
                    return (tail(done.stdout) or "no output") if done.returncode else None
            if time.monotonic() > deadline:
                raise Failure(f"{holder or 'another program'} still holds apt's lock; rerun later")
            self.progress(f"waiting for {holder or 'another program'}, which holds apt's lock")
            time.sleep(1)


class InstallPackages(Job[list[str]]):
    """Give the optional ones that apt could not supply."""

    required: list[str]
    optional: list[str]
    is_offline: bool
    proxy: str | None = field(compare=False, repr=False)
    # Whether HAProxy is for the gateway alone, and not among the owner's packages.
    has_gateway: bool = False

    def run(self, progress: Progress) -> list[str]:
        apt, wanted = Apt(progress, self.proxy), self.required + self.optional
        # Its package turns it on.
        borrow(*(f"{name}.service" for name in wanted if name == "earlyoom"))
        # A source that is down need not matter: the install shows whether it does.
        has_whole_lists = not apt("updating the package lists", "update", WHOLE_LISTS)
        if (log := _install(apt, wanted, self.has_gateway)) is None:
            return []
        if "No space left" in log or "enough free space" in log:
            raise Failure("the disk is too full for apt", log)
        names = ", ".join(self.required)
        if names and (log := _install(apt, self.required, self.has_gateway)):
            raise Failure(f"apt could not install {names}", log)
        logs = {name: _install(apt, [name]) for name in self.optional}
        failed = {name: log for name, log in logs.items() if log}
        # A failure that may pass is not remembered, so the next run tries again.
        lasting = {name for name in failed if has_whole_lists and not _PASSING.search(failed[name])}
        with change_host_record() as record:
            lists = state_of_lists()
            earlier = record.unavailable if record.apt_lists == lists else set()
            record.unavailable = earlier.union(failed if self.is_offline else lasting)
            record.apt_lists = lists if record.unavailable else ""
        return list(failed)


def _install(apt: Apt, names: list[str], is_for_gateway: bool = False) -> str | None:
    """--no-upgrade spares only the packages that are named, and not those that they depend on."""
    trial = run("apt-get", "--simulate", *_INSTALL, *names, check=False)
    if moved := re.findall(rf"(?m)^Inst ({_PLATFORM}) \[", trial.stdout):
        return f"that would upgrade {', '.join(moved)}; run `sparkform ota` first"
    log = apt(f"installing {', '.join(names)}", *_INSTALL, *names)
    if is_for_gateway and re.search(r"(?m)^Inst haproxy ", trial.stdout):
        # The package turns on a service of its own, which has nothing to do.
        run("systemctl", "disable", "--now", "haproxy.service", check=False)
    return log


def _lock_holder() -> str | None:
    inodes = {str(Path(lock).stat().st_ino) for lock in _LOCKS if Path(lock).exists()}
    for line in Path("/proc/locks").read_text().splitlines():
        *_, pid, file, _, _ = line.split()
        if file.rpartition(":")[2] in inodes and (stat := process_stat(pid)):
            group = Path(f"/proc/{pid}/cgroup").read_text().strip().rpartition("/")[2]
            return f"{stat[0]} (pid {pid}{f', {group}' if group.endswith('.service') else ''})"
    return None


def borrow(*units: str) -> None:
    """Note how the distribution's units stand, before sparkform first changes them."""
    for unit, state in unit_states(*units).items():
        with change_host_record() as record:
            if not any(f"/{unit}.d/" in path for path in record.files):
                found = Enablement(state["UnitFileState"] == "enabled", is_up(unit))
                record.borrowed.setdefault(unit, found)
