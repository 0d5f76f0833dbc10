"""A hung unit is told from a busy one."""

import pytest

from sparkform.resources.units.host import supervision
from sparkform.resources.units.host.probe import Probe
from sparkform.resources.units.host.seen import Seen
from sparkform.resources.units.host.starts import Start, write_start
from sparkform.resources.units.records import Record
from sparkform.resources.watch.host import judge
from sparkform.resources.workloads.services.host import watch
from support.facts import version
from support.fleets import PAIR, stock_version

TO_WORKER = '0 0 192.168.100.10:41000 192.168.100.11:50052 users:(("llama-server",pid=7,fd=4))'
FROM_HEAD = "0 0 192.168.100.11:50052 192.168.100.10:41000"
BATCHES, BUSY, IDLE = (
    "llamacpp:n_decode_total",
    "llamacpp:requests_processing 1",
    "llamacpp:requests_processing 0",
)
CONTAINER, SNAPSHOT = "image: local, memory: 0.4, engine:", "google/gemma-4-E4B-it"
KINDS = {
    "llama.cpp": lambda folder: folder.service(),
    "on a CPU": lambda folder: folder.service(host="accelerator: cpu"),
    "a head": lambda folder: folder.write(PAIR),
    "vLLM": lambda folder: folder.service(f"{CONTAINER} vllm", model=SNAPSHOT),
    "MAX": lambda folder: folder.service(f"{CONTAINER} max", model=SNAPSHOT),
}


@pytest.fixture(autouse=True)
def no_process_is_stopped(monkeypatch):
    monkeypatch.setattr(f"{Seen.__module__}.process_stat", lambda pid: ["server", "S"])


def ended_at(judged, is_computing=lambda: False, clock=None):
    """Look every 15 s for half an hour, and give the time at which it is found hung."""
    seen = Seen()
    for now in range(15, 1800, 15):
        (clock or [0])[0] = now
        seen.look(now, now if is_computing() else 0)
        if judge(judged, {7}, seen):
            return now
    return None


@pytest.mark.parametrize(
    ("kind", "metrics", "answer", "computes", "ended"),
    [
        ("llama.cpp", None, 0, False, 60),
        ("llama.cpp", f"{BATCHES} 1\n{IDLE}", "not asked", False, None),
        ("llama.cpp", f"{BATCHES} {{now}}\n{BUSY}", "not asked", True, None),
        ("llama.cpp", f"{BATCHES} 1\n{BUSY}", "not asked", False, 75),
        ("llama.cpp", f"{BATCHES} 1\n{BUSY}", "not asked", True, 330),
        ("on a CPU", f"{BATCHES} 1\n{BUSY}", "not asked", True, None),
        ("on a CPU", None, 0, True, None),
        ("a head", f"{BATCHES} 1\n{BUSY} bytes", "not asked", False, None),
        ("a head", f"{BATCHES} 1\n{IDLE}", 200, False, None),
        ("a head", f"{BATCHES} 1\n{IDLE}", 0, False, 75),
        ("a head", f"{BATCHES} 1\n{BUSY}", "not asked", True, 75),
        ("vLLM", "vllm:prompt_tokens_total 1\nvllm:kv_cache_usage_perc 0.{now}", 0, True, None),
        ("vLLM", 'vllm:generation_tokens_total{{engine="0"}} 1', 0, True, 330),
        ("vLLM", 'vllm:generation_tokens_total{{engine="0"}} 1', 0, False, 75),
        ("MAX", "", 200, False, None),
        ("MAX", "", 0, True, None),
        ("MAX", "", 0, False, 60),
    ],
)
def test_a_server_is_restarted_only_when_nothing_moves(
    folder, monkeypatch, kind, metrics, answer, computes, ended
):
    def request(port, path, *question, key=None):
        assert not question or answer != "not asked"
        shown = (0, "") if metrics is None else (200, metrics.format(now=clock[0]))
        return (answer, "") if question else (shown[0], shown[1].removesuffix(" bytes"))

    def sockets(*selection):
        received = clock[0] if metrics.endswith("bytes") else 1
        return f"{TO_WORKER} bytes_received:{received}" if "established" in selection else ""

    monkeypatch.setattr(watch, "request", request)
    monkeypatch.setattr(watch, "sockets", sockets)
    served, clock = stock_version(KINDS[kind](folder).nodes()["a"].members[0]), [0]
    assert ended_at(served, lambda: computes, clock) == ended


@pytest.mark.parametrize(
    ("has_ranks", "figures", "share", "is_hung"),
    [
        (True, ["1"], 0.02, True),
        (True, ["1"], 0.5, False),
        (True, [], 0.02, False),
        (False, ["1"], 0.02, False),
    ],
)
def test_a_head_that_only_polls_its_ranks_is_not_computing(has_ranks, figures, share, is_hung):
    seen = Seen(figures=figures)
    seen.look(60, 60 * share, has_ranks)
    assert bool(seen.fault(3600)) == is_hung


def test_a_head_whose_worker_has_hung_up_is_restarted_at_once(folder, monkeypatch):
    monkeypatch.setattr(watch, "sockets", lambda *selection: TO_WORKER)
    assert ended_at(stock_version(folder.write(PAIR).nodes()["a"].members[0])) == 15


@pytest.mark.parametrize(
    ("connection", "ended"),
    [("", None), (f'{FROM_HEAD} users:(("rpc-server",pid=9,fd=4))', None), (FROM_HEAD, 15)],
)
def test_a_worker_is_restarted_when_its_head_is_left_waiting(
    folder, monkeypatch, connection, ended
):
    listener = "LISTEN 0 1 192.168.100.11:50052 0.0.0.0:*"
    monkeypatch.setattr(watch, "sockets", lambda *s: listener if "--listening" in s else connection)
    assert ended_at(stock_version(folder.write(PAIR).nodes()["b"].members[0])) == ended


@pytest.mark.parametrize(
    ("state", "lack", "ended"), [("S", None, None), ("T", None, 60), ("S", "answered", 60)]
)
def test_a_unit_of_the_owners_is_restarted_when_it_stops_passing_its_probe(
    monkeypatch, state, lack, ended
):
    monkeypatch.setattr(f"{Seen.__module__}.process_stat", lambda pid: ["exporter", state])
    monkeypatch.setattr(Probe, "run", lambda probe: lack)
    assert ended_at(version(declared_in="deploy.py")) == ended


@pytest.mark.parametrize(
    ("record", "has_started", "is_enabled", "is_started"),
    [
        (Record(version()), False, True, True),
        (Record(version()), True, True, False),
        (Record(version()), False, False, False),
        (Record(version(), parked=True), False, True, False),
    ],
    ids=["its mount came late", "stopped by hand", "disabled by hand", "parked"],
)
def test_a_unit_that_the_boot_left_behind_is_started(
    systemd, monkeypatch, record, has_started, is_enabled, is_started
):
    unit, started = version().unit, []
    monkeypatch.setattr(supervision, "_boots", lambda state: is_enabled)
    monkeypatch.setattr(supervision.lifecycle, "resume", started.append)
    write_start(unit, Start("1" if has_started else ""))
    supervision.supervise(unit, record, judge)
    assert started == ([unit] if is_started else [])
