"""No lab host is needed, but this takes a gigabyte and is slow for a unit test."""

import re
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from sparkform.resources.gateway.host import haproxy, lanes, reader, wire
from sparkform.spec.gateway import GATEWAY_MEMORY
from support.gateway import KEY, Served, load_of, outcome, short_root
from support.rig import until

READER = """
import socket, sys
from pathlib import Path
from sparkform.resources.gateway.host import reader, wire
wire.READ, wire.READER_SETTINGS, reader.SCRATCH = map(Path, sys.argv[2:])
reader.Reader().serve(socket.socket(fileno=int(sys.argv[1])))
"""


def resident(pid, kind):
    return int(re.search(rf"{kind}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def own_reader(stack, root):
    """In a process of its own, whose memory can be told."""
    wire.READER.unlink()
    listener = socket.create_server(str(wire.READER), family=socket.AF_UNIX, backlog=4096)
    given = stack.enter_context(listener).fileno(), wire.READ, wire.READER_SETTINGS, root
    child = subprocess.Popen([sys.executable, "-c", READER, *map(str, given)], pass_fds=given[:1])
    stack.callback(child.wait)
    stack.callback(child.kill)
    return child


def test_all_that_it_takes_fits_its_claim_through_a_reload(monkeypatch):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with ExitStack() as stack:
        root = stack.enter_context(short_root(monkeypatch))
        served = stack.enter_context(Served(root, ("chat", "other"), ("ann", "bob", "cy")))
        child, pids, sent = own_reader(stack, root), [], []
        # The first process is filled with large requests, and the second with the largest small.
        for size in (200_000, 27_000):
            served.open()
            pids.append(haproxy.worker()["Pid"])
            for key in ("", 1):
                sent += [served.send(key=key, size=size, hold="") for _ in range(1000)]
            sent += [served.send(key=2, size=2**25 - 100, hold="") for _ in range(3)]
            until(lambda: sum(load_of()) >= 2003, 120)
            for _ in range(40):
                slow = stack.enter_context(socket.create_connection(("127.0.0.1", served.port)))
                head = f"POST /v1/messages HTTP/1.1\r\nx-api-key: {KEY}2\r\nhost: a\r\n"
                slow.sendall(f"{head}content-length: {2**25}\r\n\r\n".encode() + bytes(2**20))
            served.open("other")
            assert outcome(served.send("other", size=2**25 - 100))[0] == 200
            if size > 2**15:
                served.haproxy.reload(served.routes)
        peaks = [resident(pid, "VmHWM") for pid in pids]
        own = resident(child.pid, "RssAnon") + reader._IN_MEMORY
        print(f"HAProxy: {[peak >> 20 for peak in peaks]} MiB; the reader: {own >> 20} MiB")
        # The kernel's share is what a socket holds of each body, at most twice its send buffer.
        in_sockets = lanes.MOST_REQUESTS * 2 * 2**15
        assert own + in_sockets < reader.MEMORY
        assert 4 * max(peaks) < GATEWAY_MEMORY - reader.MEMORY
        served.engine.releases.release(len(sent))
        assert {outcome(one)[0] for one in sent} == {200}
