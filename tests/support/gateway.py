"""A real HAProxy on loopback, with the product's configuration and a stand-in for an engine."""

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

from sparkform.resources.gateway.host import config, haproxy, process
from sparkform.resources.gateway.records import Routing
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
        process.GATEWAY.mkdir(parents=True)
        yield Path(folder)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def routing(**fields):
    given = {"host": "a", "port": 4000, "listen": "localhost", "services": {"chat": "chat"}}
    return Routing(**given | {"peers": {}, "keys": {}, "tls": None, "capacity": 100} | fields)


def write_config(routes):
    """As the agent writes it, but for the user who runs the tests."""
    process.lay_out(routes, config.config_text(routes))
    text = re.sub(rf"\s+(user|group) {config.USER}\b", "", process.CONFIG.read_text())
    process.CONFIG.write_text(text)


def objections(routes):
    write_config(routes)
    done = subprocess.run([HAPROXY, "-c", "-dW", "-f", process.CONFIG], capture_output=True)
    return done.stderr.decode() if done.returncode else ""


class Haproxy:
    def __init__(self, routes):
        write_config(routes)
        command = HAPROXY, "-W", "-f", process.CONFIG
        self.child = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
        until(process.worker, 10, 0.01)

    def open(self, alias, port, key=None):
        haproxy.command(*haproxy.opening(haproxy.route_of(alias), port, key))

    def stop(self):
        """Give its log."""
        os.killpg(self.child.pid, signal.SIGKILL)
        return self.child.communicate()[0].decode()


class Served(ExitStack):
    def __init__(self, root, aliases=("chat",), names=("laptop",), **fields):
        super().__init__()
        keys = {name: root / f"key.{number}" for number, name in enumerate(names)}
        for number, path in enumerate(keys.values()):
            path.write_text(f"{sha256(f'{KEY}{number or str()}'.encode()).hexdigest().upper()}\n")
        self.port, self.engine = free_port(), self.enter_context(Echo())
        services = {alias: f"s{number}" for number, alias in enumerate(aliases)}
        self.haproxy = Haproxy(routing(port=self.port, services=services, keys=keys, **fields))
        self.callback(lambda: setattr(self, "log", self.haproxy.stop()))

    def open(self, alias="chat", key=None):
        self.haproxy.open(alias, self.engine.port, key)

    def ask(self, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {KEY}"} if headers is None else headers
        # A refusal need not wait for the whole body.
        with suppress(ConnectionError):
            connection.request("GET" if body is None else "POST", path, body, headers)
        reply = connection.getresponse()
        text, self.headers = reply.read().decode(), reply.headers
        is_json = reply.headers["content-type"] != "text/plain"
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
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Echoing(BaseHTTPRequestHandler):
    def do_GET(self):
        size = len(self.rfile.read(int(self.headers.get("content-length", 0))))
        while "chunked" in self.headers.get("transfer-encoding", ""):
            size += (length := int(self.rfile.readline(), 16))
            if not self.rfile.read(length + 2) or not length:
                break
        seen = {"path": self.path, "headers": dict(self.headers), "size": size}
        body = json.dumps(seen | {"port": self.server.port})
        self.send_response(200)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
