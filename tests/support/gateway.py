"""A real HAProxy on loopback, with the product's configuration and a stand-in for an engine."""

import errno
import http.client
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sparkform.agent.protocol import encode
from sparkform.agent.records import write_state
from sparkform.resources.gateway import records
from sparkform.resources.gateway.host import (
    config,
    counts,
    haproxy,
    metrics,
    process,
    queues,
    reader,
    wire,
)
from sparkform.resources.gateway.records import Routing
from sparkform.resources.gateway.records import Served as Model
from support.host_paths import relocations
from support.rig import until
from support.servers import HAPROXY

KEY = "sk-'\"%[src]$HOME\\"


@contextmanager
def short_root(monkeypatch):
    """Stands for a host's /, and is short enough for the sockets in it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for module, name, path in relocations(Path(folder)):
            monkeypatch.setattr(module, name, path)
        monkeypatch.setattr(process, "PROGRAM", HAPROXY)
        monkeypatch.setattr(counts, "log_after", _log_after)
        monkeypatch.setattr(reader, "SCRATCH", Path(folder))
        process.GATEWAY.mkdir(parents=True)
        yield Path(folder)


def _log_after(cursor):
    """HAProxy writes to a file here, where a host has the journal."""
    text = (process.GATEWAY / "log").read_text()
    return text[int(cursor or 0) :], str(len(text))


def free_port():
    """The next one is free too, for other gateways."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener, suppress(OSError):
            socket.create_server(("127.0.0.1", (port := listener.getsockname()[1]) + 1)).close()
            return port


def routing(**fields):
    given = {"host": "a", "port": 4000, "listen": "localhost", "services": {"chat": "chat"}}
    return Routing(**given | {"peers": {}, "keys": {}, "tls": None, "capacity": 100} | fields)


def write_config(routes):
    """As the agent writes it, but for the user who runs the tests."""
    process.lay_out(routes, config.config_text(routes))
    text = re.sub(rf"\s+(user|group) {config.USER}\b", "", process.CONFIG.read_text())
    process.CONFIG.write_text(text.replace("0.0.0.0", "127.0.0.1"))
    write_state(records.RECORD, encode(routes))


def objections(routes):
    write_config(routes)
    done = subprocess.run([HAPROXY, "-c", "-dW", "-f", process.CONFIG], capture_output=True)
    return done.stderr.decode() if done.returncode else ""


class Haproxy:
    def __init__(self, routes):
        write_config(routes)
        self._log, command = process.GATEWAY / "log", (HAPROXY, "-W", "-f", process.CONFIG)
        with self._log.open("a") as log:
            self.child = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        until(haproxy.worker, 30, 0.01)

    def open(self, alias, port, key=None):
        haproxy.command(*haproxy.opening(haproxy.route_of(alias), port, key))

    def reload(self, routes):
        write_config(routes)
        assert haproxy.reload(self.child.pid, 30)

    def stop(self):
        """Give its log."""
        os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()
        return self._log.read_text()


@contextmanager
def listening(path, serve):
    """Run one of the programs that systemd would start."""

    def run():
        try:
            serve(listener)
        except OSError as error:
            assert error.errno in (errno.EINVAL, errno.EBADF)

    path.unlink(missing_ok=True)
    with socket.create_server(str(path), family=socket.AF_UNIX, backlog=4096) as listener:
        threading.Thread(target=run, daemon=True).start()
        yield
        listener.shutdown(socket.SHUT_RDWR)


class Served(ExitStack):
    """The key of each name after the first is `KEY` and its number."""

    def __init__(self, root, aliases=("chat",), names=("laptop",), slots=4, **fields):
        super().__init__()
        keys = {name: root / f"key.{number}" for number, name in enumerate(names)}
        for number, path in enumerate(keys.values()):
            path.write_text(f"{sha256(f'{KEY}{number or str()}'.encode()).hexdigest().upper()}\n")
        self.port, self.engine = free_port(), self.enter_context(Echo())
        given = {"services": {alias: f"s{number}" for number, alias in enumerate(aliases)}}
        given["served"] = dict.fromkeys(aliases, Model(slots=slots))
        self.routes = routing(port=self.port, keys=keys, **given | fields)
        self.haproxy = Haproxy(self.routes)
        self.callback(lambda: setattr(self, "log", self.haproxy.stop()))
        self.enter_context(listening(wire.READER, reader.Reader().serve))
        self.enter_context(listening(wire.HOLD, queues.Queues().serve))
        self.enter_context(listening(wire.METRICS, lambda on: wire.serve(on, metrics.attend, 60)))

    def open(self, alias="chat", key=None):
        self.haproxy.open(alias, self.engine.port, key)

    def send(self, model="chat", key="", size=0, path="/v1/completions", **fields):
        """Give a connection whose request has been sent, and whose reply is yet to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        self.callback(connection.close)
        body = json.dumps(fields | {"prompt": "x" * size, "model": model})
        connection.request("POST", path, body, {"x-api-key": f"{KEY}{key}"})
        return connection

    def figure(self, name, **labels):
        line = metrics.text_of([metrics.Figure(name, "", labels)]).splitlines()[1]
        found = re.search(rf"(?m)^{re.escape(line)}(.*)", self.ask("/metrics")[1])
        return found and float(found[1])

    def ask(self, path, body=None, headers=None, method=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {KEY}"} if headers is None else headers
        # A refusal need not wait for the whole body.
        with suppress(ConnectionError):
            connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
        reply = connection.getresponse()
        text, self.headers = reply.read().decode(), reply.headers
        is_json = text and reply.headers["content-type"] != "text/plain"
        return reply.status, json.loads(text) if is_json else text

    def chat(self, model="chat", **options):
        return self.ask("/v1/chat/completions", {"model": model}, **options)


class Echo(ThreadingHTTPServer):
    """Answers with what it was sent."""

    request_queue_size = 512

    def __init__(self, identity=None):
        """With an `identity`, it stands for another host's gateway."""
        super().__init__(("127.0.0.1", 0), _Echoing)
        if identity:
            (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(identity)
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        # A request with `hold` in its body waits for one of these, and is noted in their order.
        self.releases, self.held = threading.Semaphore(0), []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """A client that left is no error here."""

    def __exit__(self, *_):
        self.releases.release(10_000)
        self.shutdown()
        self.server_close()


class _Echoing(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        while "chunked" in self.headers.get("transfer-encoding", ""):
            sent += self.rfile.read((length := int(self.rfile.readline(), 16)) + 2)[:-2]
            if not length:
                break
        if found := re.match(rb'{"hold": "(\w*)"', sent):
            self.server.held.append(found[1].decode())
            self.server.releases.acquire()
        seen = {"path": self.path, "headers": dict(self.headers), "size": len(sent)}
        seen["end"] = sent[-200:].decode(errors="replace")
        body = json.dumps(seen | {"port": self.server.port})
        self.send_response(200)
        self.send_header("content-length", len(body))
        self.send_header("content-type", "application/json")
        self.send_header("access-control-allow-origin", "*")
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


def outcome(connection):
    """Give the status of its reply, and its error's message or what the engine saw."""
    reply = connection.getresponse()
    said = json.loads(reply.read())
    assert reply.status not in (429, 503) or reply.headers["retry-after"]
    return reply.status, said["error"]["message"] if "error" in said else said


def load_of(alias="chat"):
    return haproxy.load_of(haproxy.route_of(alias), haproxy.servers())[:2]


def until_both_replicas_are_up():
    def are_up():
        share = f"share_{haproxy.route_of('chat')}"
        rows = {row["svname"]: row for row in haproxy.servers().values() if row["pxname"] == share}
        is_checked = rows["own"]["check_code"] == "200"
        return is_checked and all(row["status"] in ("UP", "no check") for row in rows.values())

    until(are_up, 10, 0.02)
