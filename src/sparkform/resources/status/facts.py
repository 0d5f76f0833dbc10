"""What only `status` asks: logs, real requests, pings and the marks of a broken update."""

import re
import time

from sparkform.agent.gpu_clock import Sample, SampleClock
from sparkform.agent.memory_usage import gpu_processes
from sparkform.agent.protocol import Data, Query
from sparkform.agent.system import processes_in, run
from sparkform.resources.links.host.netplan import Proof, answers_ping
from sparkform.resources.packages.facts import LISTING


class Vitals(Data):
    # Packages that an interrupted upgrade left unfinished.
    unconfigured: list[str]
    fwupd_versions: set[str]
    gpu_error: str
    clock: list[Sample]
    gpu_processes: dict[int, tuple[str, int]]
    # By unit.
    logs: dict[str, str]
    pids: dict[str, set[int]]
    # The link addresses of peers that a full-size packet does not reach.
    silent: set[str]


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
            gpu_error=next(reversed(re.findall(r".*NVRM: Xid.*", _journal("-k"))), ""),
            clock=clock,
            gpu_processes=gpu_processes() if self.gpu else {},
            logs={unit: _journal("-n", "60", "-u", unit) for unit in self.cgroups},
            pids={u: processes_in(f"/{re.escape(group)}") for u, group in self.cgroups.items()},
            silent={ping.peers[0] for ping in self.pings if not answers_ping(ping, seconds=2)},
        )


def _journal(*selection: str) -> str:
    return run("journalctl", "-qb", "-o", "cat", *selection, check=False).stdout
