"""One light look at a host. It asks no model anything, and so wakes none."""

import re
from dataclasses import replace
from pathlib import Path

from sparkform.agent.gpu import ask_gpu
from sparkform.agent.memory_usage import meminfo
from sparkform.agent.protocol import Data, Query
from sparkform.agent.systemd import inspected_units
from sparkform.resources.content.artifacts.facts import disk_of
from sparkform.resources.gateway.host import haproxy
from sparkform.resources.machine.platform.facts import expanded, home
from sparkform.resources.units.facts import ReadUnits, UnitFacts
from sparkform.resources.units.host.load import Load, ReadLoad
from sparkform.resources.units.records import record_of

_GPU = "nvidia-smi", "--query-gpu=clocks.sm,temperature.gpu", "--format=csv,noheader,nounits"


class ReadLoads(Query[dict[str, Load]]):
    """Give the load of each of these that runs, with the requests that wait for it in a gateway."""

    asked: list[ReadLoad]
    gpu: bool

    def run(self) -> dict[str, Load]:
        states, servers, found = inspected_units(), haproxy.servers(), {}
        for one in self.asked:
            if states.get(one.unit, {}).get("ActiveState") != "active":
                continue
            found[one.unit] = load = replace(one, gpu=self.gpu).run()
            if servers and (version := record_of(one.unit).latest) and version.takes_requests:
                routed = haproxy.load_of(haproxy.route_of(version.called), servers)
                load.running = routed.in_hand if load.running is None else load.running
                load.waiting = (load.waiting or 0) + routed.waiting
        return found


class Reading(Data):
    total: int
    available: int
    disk_free: int
    megahertz: int | None
    celsius: int | None
    units: UnitFacts
    # By unit, of those that run.
    loads: dict[str, Load]


class TakeReading(Query[Reading]):
    units: ReadUnits
    storage: str
    loads: ReadLoads

    def run(self) -> Reading:
        memory, units = meminfo(), self.units.run()
        gpu = re.fullmatch(r"(\d+), (\d+)\s*", ask_gpu(*_GPU).stdout) if self.units.gpu else None
        return Reading(
            total=memory["MemTotal"],
            available=memory["MemAvailable"],
            disk_free=disk_of(Path(expanded(self.storage, home()))).free,
            megahertz=int(gpu[1]) if gpu else None,
            celsius=int(gpu[2]) if gpu else None,
            units=units,
            loads=self.loads.run(),
        )
