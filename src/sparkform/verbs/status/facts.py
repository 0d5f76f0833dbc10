"""What only `status` asks: logs, real requests, pings and the marks of a broken update."""

import re
import time

from sparkform.agent.gpu import gpu_hang
from sparkform.agent.gpu_clock import Sample, SampleClock
from sparkform.agent.memory_usage import gpu_processes
from sparkform.agent.paths import BUILDS
from sparkform.agent.protocol import Data, Query
from sparkform.agent.system import processes_in, run
from sparkform.agent.systemd import unit_state
from sparkform.agent.unit_text import words_of
from sparkform.resources.machine.links.host.netplan import Proof, answers_ping
from sparkform.resources.machine.packages.facts import LISTING
from sparkform.resources.units.host.lifecycle import log_of
from sparkform.resources.units.host.starts import read_start
from sparkform.resources.units.records import record_of


class Vitals(Data):
    # Packages that an interrupted upgrade left unfinished.
    unconfigured: list[str]
    fwupd_versions: set[str]
    gpu_error: str
    clock: list[Sample]
    # None if nvidia-smi was not asked, or could not say.
    gpu_processes: dict[int, tuple[str, int]] | None
    # By unit.
    logs: dict[str, str]
    # By unit, a library that its program needs and the system lacks.
    lost_libraries: dict[str, str]
    pids: dict[str, set[int]]
    # The link addresses of peers that a full-size packet does not reach.
    silent: set[str]
    gpu_hang: str = ""


class ReadVitals(Query[Vitals]):
    gpu: bool
    # By unit.
    cgroups: dict[str, str]
    # Each with one peer.
    pings: list[Proof]

    def run(self) -> Vitals:
        packages = [words for line in run(*LISTING).stdout.splitlines() if (words := line.split())]
        installed = {words[1]: words[2] for words in packages if words[0] == "installed"}
        # An older major version of the library may stay behind, unused.
        library = max(
            (name for name in installed if re.fullmatch(r"libfwupd\d+", name)), default=""
        )
        clock = []
        for _ in range(3 if self.gpu else 0):
            clock += SampleClock().run()
            time.sleep(0.2)
        return Vitals(
            unconfigured=[w[1] for w in packages if "half" in w[0] or w[0] == "unpacked"],
            fwupd_versions={installed[name] for name in ("fwupd", library) if name in installed},
            gpu_error=next(reversed(re.findall(r".*NVRM: Xid.*", _kernel_log())), ""),
            clock=clock,
            gpu_processes=gpu_processes() if self.gpu else None,
            logs={unit: _last_log(unit) for unit in self.cgroups},
            lost_libraries={u: name for u in self.cgroups if (name := _lost_library(u))},
            pids={u: processes_in(f"/{re.escape(group)}") for u, group in self.cgroups.items()},
            silent={ping.peers[0] for ping in self.pings if not answers_ping(ping, seconds=2)},
            gpu_hang=gpu_hang(),
        )


def _last_log(unit: str) -> str:
    """Give the end of its latest run, and nothing of those before."""
    start = read_start(unit)
    # A start whose sandbox cannot be set up leaves no note.
    invocation = unit_state(unit)["InvocationID"] or start.invocation
    if invocation == start.invocation and start.stage not in ("loading", "ready"):
        invocation = start.last_try or invocation
    return log_of(invocation) if invocation else ""


def _lost_library(unit: str) -> str | None:
    version = record_of(unit).latest
    program = next(iter(words_of(version.text, "ExecStart")), "") if version else ""
    if not program.startswith(str(BUILDS)):
        return None
    listed = run("ldd", program, check=False, timeout=10).stdout
    return next(iter(re.findall(r"(\S+) => not found", listed)), None)


def _kernel_log() -> str:
    return run("journalctl", "-qb", "-o", "cat", "-k", check=False).stdout
