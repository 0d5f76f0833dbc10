"""A lab host, as a test or the demo handles it."""

import os
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from sparkform.lab.control import ask
from sparkform.lab.errors import LabError
from sparkform.lab.programs import last_lines
from sparkform.lab.site import Site

_SECONDS_TO_BOOT = 180  # A reboot may first wait out systemd's 90 s for a unit that will not stop.
_ENVIRONMENT = {
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
}


class ScriptFailed(subprocess.CalledProcessError):
    """A script failed in a host. Unlike its base, it shows what the script printed."""

    def __str__(self) -> str:
        return f"{self.cmd}\nexited {self.returncode}:\n{self.stdout}{self.stderr}"


class LabHost:
    def __init__(self, site: Site, name: str, address: str) -> None:
        self._site = site
        self.name = name
        self.address = address

    def __repr__(self) -> str:
        return f"LabHost({self.name!r}, {self.address!r})"

    def run(
        self, script: str, *, check: bool = True, input: str | None = None, timeout: float = 120
    ) -> "subprocess.CompletedProcess[str]":
        """Run a bash script as root. It enters the host's namespaces, and needs no network."""
        raw = self._execute(script, (input or "").encode(), timeout)
        printed = (stream.decode(errors="replace") for stream in (raw.stdout, raw.stderr))
        done = subprocess.CompletedProcess(raw.args, raw.returncode, *printed)
        if check and done.returncode != 0:
            raise ScriptFailed(done.returncode, f"{self.name}# {script}", done.stdout, done.stderr)
        return done

    def put(self, path: str | PurePosixPath, content: str | bytes, mode: int = 0o644) -> None:
        """Write a file as root, making its folders."""
        script = f"install -D -T -m {mode:o} /dev/stdin {shlex.quote(str(path))}"
        data = content.encode() if isinstance(content, str) else content
        done = self._execute(script, data, timeout=600)
        if done.returncode != 0:
            raise LabError(f"Cannot write {path} on {self.name}: {done.stderr.decode().strip()}")

    def reboot(self) -> None:
        """Shut down in good order, and return when SSH answers on the new boot."""
        before = self._init()
        self.run("systemctl reboot", check=False)  # The shutdown may kill systemctl itself.
        self._wait_until(lambda: self._init() not in (before, None) and self._ssh_answers())

    def power_off(self) -> None:
        """Cut the power: nothing shuts down, and peers hear nothing."""
        ask(self._site, "power_off", self.name)

    def power_on(self) -> None:
        """Boot, unless already on, and return when SSH answers."""
        ask(self._site, "power_on", self.name)
        self._wait_until(self._ssh_answers)

    def wipe(self) -> None:
        """Boot from the pristine image, keeping only the host's name, keys and cables."""
        ask(self._site, "wipe", self.name)
        self._wait_until(self._ssh_answers)
        self.run("systemctl is-system-running --wait", check=False)

    def _execute(
        self, script: str, input: bytes, timeout: float
    ) -> "subprocess.CompletedProcess[bytes]":
        """Its process group is its own: `kill 0` reaches no further, and a timeout ends it all."""
        with subprocess.Popen(
            (self._site.cgroup / "commands").command(*self._shell(script)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=_ENVIRONMENT,
            umask=0o022,
            start_new_session=True,
        ) as child:
            try:
                printed = child.communicate(input, timeout)
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                raise
        return subprocess.CompletedProcess(child.args, child.returncode, *printed)

    def _shell(self, script: str) -> list[str]:
        init = self._init()
        if init is None:
            raise LabError(f"{self.name} is not running. Call power_on(), or bring its lab up.")
        return ["nsenter", f"--target={init}", "--all", "--root", "--wd", "bash", "-c", script]

    def _init(self) -> int | None:
        """This machine's id for the host's PID 1."""
        for pid in (self._site.cgroup / self.name / "payload/init.scope").pids():
            with suppress(OSError):  # One of systemd's short-lived children.
                status = Path(f"/proc/{pid}/status").read_text().splitlines()
                if any(line.startswith("NSpid:") and line.endswith("\t1") for line in status):
                    return pid
        return None

    def _ssh_answers(self) -> bool:
        with suppress(OSError), socket.create_connection((self.address, 22), 0.25) as connection:
            connection.settimeout(5)
            return connection.recv(4) == b"SSH-"
        return False

    def _wait_until(self, booted: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_BOOT
        while not booted():
            if not ask(self._site, "is_on", self.name):
                log = (self._site.host_folder(self.name) / "boot.log").read_text()
                raise LabError(
                    f"{self.name} stopped while booting. The lab needs a machine or virtual "
                    f"machine that lets root run containers. systemd-nspawn said: {last_lines(log)}"
                )
            if time.monotonic() > deadline:
                raise LabError(
                    f"{self.name} did not answer SSH at {self.address} in {_SECONDS_TO_BOOT} s. "
                    "Check that this machine's firewall lets traffic out on sparklab* interfaces."
                )
            time.sleep(0.03)
