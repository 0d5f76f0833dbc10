"""Runs from a timer: ends a stuck member of a serving group, so that systemd restarts it."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import field
from pathlib import Path

from sparkform.agent.network import request, sockets
from sparkform.agent.paths import RUNTIME
from sparkform.agent.protocol import Data, decode, encode
from sparkform.agent.system import read_json, run, write_json
from sparkform.agent.systemd import unit_state
from sparkform.agent.unit_text import revision
from sparkform.resources.services.host import tensors
from sparkform.resources.services.host.health_request import question
from sparkform.resources.services.host.probe import WORKER
from sparkform.resources.units.records import Record, Version, migrated_start, read_records

# An idle head is asked for one token this often, since nothing else reaches its workers.
IDLE_SECONDS = 20
# After this long in good health, earlier restarts no longer count against the limit.
FORGIVE_SECONDS = 600
# Records of format 1 name no metrics.
_FORMAT_1_PROGRESS = [
    "llamacpp:n_decode_total",
    "vllm:prompt_tokens_total",
    "vllm:generation_tokens_total",
]
_FORMAT_1_BUSY = "llamacpp:requests_processing"


class Watched(Data):
    """The options that its probe had."""

    port: int
    task: str
    patience: int
    key_file: str | None = None
    model: str | None = None
    slice: str | None = None


class Seen(Data):
    invocation: str = ""
    since: float = 0
    # When it last made progress, and the figures that showed it.
    moved: float = 0
    counted: list[str] = field(default_factory=list)
    traffic: list[str] = field(default_factory=list)
    forgiven: bool = False


def main(arguments: list[str]) -> None:
    records = read_records()
    with ThreadPoolExecutor() as threads:
        list(threads.map(_watch, records, records.values()))


def _watch(unit: str, record: Record) -> None:
    if not (start := migrated_start(unit, record)).watch or not record.latest:
        return
    state, watched = unit_state(unit), decode(Watched, start.watch, strict=False)
    if (state["ActiveState"], state["InvocationID"]) != ("active", start.invocation):
        return
    notes, now = RUNTIME / "watch" / f"{unit}.json", time.monotonic()
    seen = decode(Seen, read_json(notes), strict=False)
    if seen.invocation != start.invocation:
        seen = Seen(start.invocation, now, now)
    running = [
        v for v in (record.current, record.trial) if v and revision(v.text) == start.revision
    ]
    if watched.task == WORKER:
        fault = _worker_fault(watched, seen, now)
    else:
        fault = head_fault(watched, [*running, record.latest][0], state["MainPID"], seen, now)
    if fault:
        print(f"<4>sparkform: restarting {unit}: {fault}", flush=True)
        if unit_state(unit)["InvocationID"] == start.invocation:
            run("systemctl", "kill", "--signal=SIGKILL", unit, check=False)
    elif now - seen.since > FORGIVE_SECONDS and not seen.forgiven:
        seen.forgiven = True
        run("systemctl", "reset-failed", unit)
    write_json(notes, encode(seen))
    if running and running[0].cache:
        tensors.seal(Path(running[0].cache))


def head_fault(watched: Watched, version: Version, pid: str, seen: Seen, now: float) -> str | None:
    """Hung means that work is waiting and none has finished, however busy the server is."""
    # A container's workers are not its unit's connections, and end their group by themselves.
    if not watched.slice and _to_workers(watched, pid, "close-wait"):
        return "a worker closed its connection"
    key = Path(watched.key_file).read_text().strip() if watched.key_file else None
    metrics = request(watched.port, "/metrics", key=key)[1]
    counted = _values(metrics, version.progress_metrics or _FORMAT_1_PROGRESS) or seen.counted
    # The bytes that workers have sent move within a long batch, though not over RDMA.
    connections = "" if watched.slice else _to_workers(watched, pid, "established")
    traffic = sorted(re.findall(r"bytes_received:(\d+)", connections))
    if (counted, traffic) != (seen.counted, seen.traffic):
        seen.counted, seen.traffic, seen.moved = counted, traffic, now
    if now - seen.moved > IDLE_SECONDS + watched.patience:
        return f"no progress for {now - seen.moved:.0f} s"
    busy = version.busy_metric if version.progress_metrics else _FORMAT_1_BUSY
    is_busy = any(map(float, _values(metrics, [busy] if busy else [])))
    if now - seen.moved > IDLE_SECONDS and not is_busy:
        status, _ = request(watched.port, *question(watched.task, watched.model), key)
        seen.moved = now if status == 200 else seen.moved
    return None


def _values(metrics: str, names: list[str]) -> list[str]:
    lines = (line for line in metrics.splitlines() if re.split(r"[{ ]", line)[0] in names)
    return [line.split()[-1] for line in lines]


def _to_workers(watched: Watched, pid: str, state: str) -> str:
    """The server's only connections that are not to its own port are those to its workers."""
    lines = sockets("--info", "--oneline", "state", state).splitlines()
    own = (line for line in lines if f"pid={pid}," in line)
    return "\n".join(line for line in own if not line.split()[2].endswith(f":{watched.port}"))


def _worker_fault(watched: Watched, seen: Seen, now: float) -> str | None:
    """Only its head can connect. A head left waiting finds it frozen, or tied to a dead head."""
    port = f"sport = :{watched.port}"
    waiting = any("pid=" not in line for line in sockets("state", "established", port).splitlines())
    listener = sockets("--listening", port).split()
    if not (waiting or (listener and int(listener[1]) > int(listener[2]))):
        seen.moved = now
    return "its head cannot get in" if now - seen.moved > watched.patience else None
