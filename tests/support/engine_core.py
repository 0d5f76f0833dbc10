"""What the stand-ins for container engines share. It is a module in their image.

As in a real engine, no token is made without every rank, a rank ends when another has gone, and
the web server outlives a model that is frozen. As in PyTorch, each rank also listens on every
interface, on a port of its own choice. A real llama-server runs the model.
"""

import http.client
import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SOCKET = "/engine.sock"
ROUTES = "/health", "/v1/completions", "/v1/chat/completions"


class Engine:
    def __init__(self, rank, ranks, head, port):
        """Returns once the ranks have met."""
        print("started:", *sys.argv[1:], flush=True)
        self.own = socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True)
        print("ranks meet on port", self.own.getsockname()[1], flush=True)
        self.rank, self.peers, self.turn = rank, [], threading.Lock()
        self.tokens = {"prompt_tokens": 0, "completion_tokens": 0}
        if rank and os.environ.get("BREAK_WORKER"):
            sys.exit("RuntimeError: no kernel image is available")
        while rank and not self.peers:
            try:
                self.peers = [socket.create_connection((head, port))]
            except ConnectionRefusedError:
                time.sleep(0.1)
        if not rank and ranks > 1:
            self.store = socket.create_server(("", port))
            self.peers = [self.store.accept()[0] for _ in range(ranks - 1)]

    def run(self, model):
        if not self.rank:
            argv = "llama-server", "--model", model, "--host", SOCKET
            sys.exit(subprocess.call([*argv, "--ctx-size", "512", "--threads", "1"]))
        while step := self.peers[0].recv(1):
            self.peers[0].sendall(step)
        sys.exit("RuntimeError: Connection closed by peer")

    def answer(self, method, path, body):
        if path not in ROUTES:
            return 404, b'{"detail": "Not Found"}'
        if method == "POST":
            self._step()
        model = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as model.sock:
            if model.sock.connect_ex(SOCKET):
                return 503, b"{}"
            model.request(method, path, body)
            reply = model.getresponse()
            text = reply.read()
        usage = json.loads(text).get("usage", {}) if text.startswith(b"{") else {}
        for kind in self.tokens:
            self.tokens[kind] += usage.get(kind, 0)
        return reply.status, text

    def metrics(self, prefix):
        counts = zip(("prompt", "generation"), self.tokens.values(), strict=True)
        lines = (f'{prefix}:{kind}_tokens_total{{model_name="chat"}} {n}.0\n' for kind, n in counts)
        return 200, "".join(lines).encode()

    def _step(self):
        with self.turn:
            for peer in self.peers:
                peer.sendall(b".")
                if not peer.recv(1):
                    print("RuntimeError: Connection closed by peer", flush=True)
                    os._exit(1)


def listen(host, port, answer):
    """`answer` takes a method, a path, headers and a body, and gives a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, text = answer(self.command, self.path, self.headers, body)
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        def do_POST(self):
            self.do_GET()

    server = ThreadingHTTPServer((host, port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
