"""A drain outwaits every answer that makes progress, on real connections and by a table."""

import socket
from types import SimpleNamespace

import pytest

from sparkform.resources.units.host import traffic
from sparkform.resources.units.host.seen import Seen
from sparkform.resources.units.host.traffic import Client
from support.facts import version

ENDS = "a", "b"
ANSWER_SECONDS = 10_000


@pytest.mark.parametrize(
    ("client_at", "is_working", "seconds"),
    [
        pytest.param(lambda t: Client(ENDS, 9, t + 1, t, 0), False, ANSWER_SECONDS, id="a stream"),
        pytest.param(lambda t: Client(ENDS, 9, 0, t, t), False, 7200, id="not streamed"),
        pytest.param(lambda t: Client(ENDS, 9, 5, t, t + 1), False, 7200, id="a second request"),
        pytest.param(lambda t: Client(ENDS, 9, 5, t + 1, t), True, ANSWER_SECONDS, id="queued"),
        pytest.param(lambda t: Client(ENDS, 9, 5, t + 1, t), False, 310, id="standing still"),
        pytest.param(lambda t: Client(ENDS, 0, 0, t, t), True, 310, id="it never asked"),
        pytest.param(lambda t: Client(ENDS, t + 1, t, 0, 0), True, 310, id="it keeps asking"),
        pytest.param(lambda t: Client((t,), 9, 0, 0, 0), True, 10, id="newcomers"),
    ],
)
def test_how_long_it_waits(monkeypatch, client_at, is_working, seconds):
    def sleep(_):
        clock.now += 10

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, sleep=sleep)
    monkeypatch.setattr(traffic, "time", clock)
    monkeypatch.setattr(traffic, "read_seen", lambda unit: Seen(worked=clock.now * is_working))
    monkeypatch.setattr(
        traffic, "_clients", lambda _: [client_at(clock.now)] * (clock.now < ANSWER_SECONDS)
    )
    traffic._wait_for_clients([version()], lambda doing: None)
    assert clock.now == seconds


def test_it_reads_a_real_connection():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
        listener.accept()[0] as served,
    ):
        engine = version(port=listener.getsockname()[1])
        client.sendall(b"question")
        served.recv(8)
        assert [(one.received, one.sent) for one in traffic._clients([engine])] == [(8, 0)]
        served.sendall(b"answer")
        client.recv(6)
        assert [(one.received, one.sent) for one in traffic._clients([engine])] == [(8, 6)]
