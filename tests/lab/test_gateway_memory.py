"""No lab host is needed, but this takes most of a gigabyte and is slow for a unit test."""

import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from sparkform.resources.gateway.host import config, haproxy, process, queues
from sparkform.resources.gateway.host.config import BODY_LIMIT, MOST_REQUESTS
from sparkform.spec.gateway import GATEWAY_MEMORY
from support.gateway import KEY, Served, short_root
from support.rig import until


@pytest.fixture
def served(monkeypatch):
    with short_root(monkeypatch) as root, Served(root) as served:
        served.open()
        yield served


def resident_peak(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def test_slow_and_oversized_requests_stay_within_the_claim(served):
    def send(length, sent):
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", served.port), 2))
        framing = f"content-length: {length}" if length else "transfer-encoding: chunked"
        head = f"POST /v1/messages HTTP/1.1\r\nhost: a\r\nx-api-key: {KEY}\r\n{framing}\r\n\r\n"
        with suppress(OSError):
            connection.sendall(head.encode() + (b"" if length else b"fffffff\r\n"))
            connection.sendall(sent)

    almost, pid = bytes(BODY_LIMIT - 1), process.worker()["Pid"]
    with ExitStack() as stack:
        kinds = [(BODY_LIMIT, almost)] * 6 + [(0, almost * 2), (2**40, almost)]
        senders = [threading.Thread(target=send, args=kind) for kind in kinds * 12]
        for sender in senders:
            sender.start()
        for sender in senders:
            sender.join()
        peak = resident_peak(pid)
    assert GATEWAY_MEMORY / 5 < peak < GATEWAY_MEMORY
    assert served.chat()[0] == 200


def test_more_requests_than_it_takes_at_once_can_all_wait_for_a_model(monkeypatch):
    opens = threading.Event()
    monkeypatch.setattr(queues, "_is_open", lambda route: opens.is_set() and not served.open())
    monkeypatch.setattr(queues, "_must_load", lambda route: False)
    monkeypatch.setattr(queues, "_LINGER_SECONDS", 2)
    with ExitStack() as stack:
        served = stack.enter_context(Served(stack.enter_context(short_root(monkeypatch))))
        listener = stack.enter_context(
            socket.create_server(str(config.QUEUE), family=socket.AF_UNIX)
        )
        threads = stack.enter_context(ThreadPoolExecutor(3 * MOST_REQUESTS + 1))
        threads.submit(queues.Queues().serve, listener)
        asked = [threads.submit(served.chat) for _ in range(3 * MOST_REQUESTS)]
        until(lambda: haproxy.servers()["wait/door"]["scur"] == str(MOST_REQUESTS), 20, 0.05)
        opens.set()
        assert {request.result()[0] for request in asked} == {200}
        assert resident_peak(process.worker()["Pid"]) < GATEWAY_MEMORY
