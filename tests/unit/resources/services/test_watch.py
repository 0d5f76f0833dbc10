"""A stuck member of a group is told from a busy one."""

import pytest

from sparkform.resources.services.host import watch
from support.facts import version

HEAD = version(progress_metrics=["batches"], busy_metric="requests")
WATCHED = watch.Watched(30000, "chat", patience=30)
TO_WORKER = '0 0 192.168.100.10:41000 192.168.100.11:50052 users:(("llama-server",pid=7,fd=4))'
FROM_HEAD = "0 0 192.168.100.11:50052 192.168.100.10:41000"


@pytest.mark.parametrize(
    ("moving", "requests", "status", "fault"),
    [
        pytest.param("batches", 5, 0, None, id="saturated"),
        pytest.param("bytes", 1, 0, None, id="in one long batch"),
        pytest.param("", 0, 200, None, id="idle"),
        pytest.param("", 0, 0, "no progress for 55 s", id="idle, with a frozen worker"),
        pytest.param("", 1, 200, "no progress for 55 s", id="busy, with a frozen worker"),
    ],
)
def test_a_head_is_restarted_only_when_nothing_moves(monkeypatch, moving, requests, status, fault):
    def request(port, path, *question, key=None):
        metrics = f"batches {now if moving == 'batches' else 1}\nrequests {requests}\n"
        return (status, "") if question else (200, metrics)

    def sockets(*selection):
        received = now if moving == "bytes" else 1
        return f"{TO_WORKER} bytes_received:{received}" if "established" in selection else ""

    monkeypatch.setattr(watch, "request", request)
    monkeypatch.setattr(watch, "sockets", sockets)
    seen = watch.Seen()
    for now in range(0, 600, 5):
        if found := watch.head_fault(WATCHED, HEAD, "7", seen, now):
            break
    assert found == fault


def test_a_head_whose_worker_has_hung_up_is_restarted_at_once(monkeypatch):
    monkeypatch.setattr(watch, "sockets", lambda *selection: TO_WORKER)
    fault = watch.head_fault(WATCHED, HEAD, "7", watch.Seen(), 0)
    assert fault == "a worker closed its connection"


@pytest.mark.parametrize(
    ("connection", "fault"),
    [
        ("", None),
        (f'{FROM_HEAD} users:(("rpc-server",pid=9,fd=4))', None),
        (FROM_HEAD, "its head cannot get in"),
    ],
)
def test_a_worker_is_restarted_when_its_head_is_left_waiting(monkeypatch, connection, fault):
    listener = "LISTEN 0 1 192.168.100.11:50052 0.0.0.0:*"
    monkeypatch.setattr(watch, "sockets", lambda *s: listener if "--listening" in s else connection)
    watched, seen = watch.Watched(50052, "worker", patience=8), watch.Seen()
    assert [watch._worker_fault(watched, seen, now) for now in (5, 10)] == [None, fault]
