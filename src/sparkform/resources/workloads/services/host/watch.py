"""Tell a hung server or worker from a busy one."""

import math
import re
from functools import partial
from pathlib import Path

from sparkform.agent.network import metric_values, read_key, request, sockets
from sparkform.agent.paths import API_KEY
from sparkform.agent.protocol import Data, decode
from sparkform.resources.units.host.seen import Seen, is_frozen
from sparkform.resources.units.host.supervision import judge_life
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.services.host import tensors
from sparkform.resources.workloads.services.host.health_request import question
from sparkform.resources.workloads.services.host.probe import WORKER

# A server that cannot show that it is idle is asked for one token this often.
IDLE_SECONDS = 12
# A refusal for want of a key, or of room, is a sign of life too.
_ALIVE = 200, 401, 429


class Watched(Data):
    """How to tell that an engine gets on."""

    task: str
    # The longest that it may compute with no progress.
    patience: int
    model: str | None
    # Its metrics that move while it works, and the one that counts its requests in hand.
    progress_metrics: list[str]
    busy_metric: str | None


def judge(version: Version, pids: set[int], seen: Seen) -> str | None:
    if not version.watch:
        return judge_life(version, pids, seen)
    if (watched := decode(Watched, version.watch, strict=False)).task != WORKER:
        return server_fault(watched, version, pids, seen)
    if version.cache and (fault := tensors.seal(Path(version.cache))):
        return fault
    return worker_fault(watched, version, pids, seen)


def server_fault(watched: Watched, version: Version, pids: set[int], seen: Seen) -> str | None:
    """Hung means that work is waiting and none is getting done, however full the server is."""
    # A container's workers are not its connections, and end their group by themselves.
    peers = partial(_to_workers, version, pids if version.group and not version.cgroup else set())
    if peers("close-wait"):
        return "a worker closed its connection"
    key = read_key(version.secrets.get(API_KEY))
    status, metrics = request(version.port, "/metrics", key=key)
    counted = metric_values(metrics, watched.progress_metrics)
    busy = metric_values(metrics, [watched.busy_metric])
    has_requests = any(map(float, busy))
    # The bytes that workers have sent move within a long batch, though not over RDMA.
    traffic = sorted(re.findall(r"bytes_received:(\d+)", peers("established")))
    # Some builds give no metrics in the middle of a batch, which is no movement.
    if (now := counted or seen.figures, traffic) != (seen.figures, seen.traffic):
        seen.moved, seen.figures, seen.traffic = seen.looked, now, traffic
        if has_requests:
            seen.worked = seen.looked
    if not has_requests:
        if busy and not version.group:
            # A question would cost it the conversations that it has cached.
            seen.moved = seen.looked
        elif status and seen.looked - seen.moved > IDLE_SECONDS:
            answered = request(version.port, *question(watched.task, watched.model), key)[0]
            if answered in _ALIVE:
                seen.moved = seen.looked
    # With no metrics, a long queue cannot be told from a loop.
    return seen.fault(watched.patience if seen.figures else math.inf)


def worker_fault(watched: Watched, version: Version, pids: set[int], seen: Seen) -> str | None:
    """Only its head can connect. A head left waiting finds it frozen, or tied to a dead head."""
    port = f"sport = :{version.port}"
    waiting = any("pid=" not in line for line in sockets("state", "established", port).splitlines())
    listener = sockets("--listening", port).split()
    is_queued = waiting or (listener and int(listener[1]) > int(listener[2]))
    if not is_queued and not is_frozen(pids):
        seen.moved = seen.looked
    return "its head cannot get in" if seen.looked - seen.moved > watched.patience else None


def _to_workers(version: Version, pids: set[int], state: str) -> str:
    """The server's only connections that are not to its own port are those to its workers."""
    lines = sockets("--info", "--oneline", "state", state).splitlines() if pids else []
    own = (line for line in lines if any(f"pid={pid}," in line for pid in pids))
    return "\n".join(line for line in own if not line.split()[2].endswith(f":{version.port}"))
