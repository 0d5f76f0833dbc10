"""Control groups: how the lab finds its own processes, and ends no others."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparkform.lab import fence
from sparkform.lab.errors import LabError

_SECONDS_TO_DIE = 60


@dataclass(frozen=True)
class Cgroup:
    path: str

    def __truediv__(self, child: str) -> "Cgroup":
        return Cgroup(f"{self.path}/{child}")

    def command(self, *argv: str | Path) -> list[str]:
        """Create the group, and return a command that runs `argv` inside it."""
        fence.make(self._folders())
        joins = [f"echo 0 > {folder}/cgroup.procs" for folder in self._folders()]
        return ["sh", "-ec", "; ".join([*joins, 'exec "$@"']), "sh", *map(str, argv)]

    def pids(self) -> list[int]:
        return [int(pid) for pid in self._read("cgroup.procs").split()]

    def kill(self) -> None:
        """Send SIGKILL to everything in this group and below it."""
        with suppress(OSError):  # The group may be gone, or going.
            (self._folders()[0] / "cgroup.kill").write_text("1")

    def remove(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_DIE
        while "populated 1" in self._read("cgroup.events"):
            if time.monotonic() > deadline:
                raise LabError(
                    f"Processes in {self._folders()[0]} have outlasted SIGKILL by a minute. "
                    "Look in dmesg for a stuck disk, then take the lab down again."
                )
            self.kill()
            time.sleep(0.01)
        for folder in self._folders():
            for group in sorted(folder.glob("**/"), reverse=True):
                with suppress(FileNotFoundError):  # systemd trims empty groups too.
                    group.rmdir()
        fence.remove_if_unused()

    def _read(self, file: str) -> str:
        with suppress(OSError):  # The group may be gone, or going.
            return (self._folders()[0] / file).read_text()
        return ""

    def _folders(self) -> list[Path]:
        return [hierarchy / fence.GROUP / self.path for hierarchy in fence.hierarchies()]
