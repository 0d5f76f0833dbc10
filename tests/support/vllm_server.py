"""Stands in for `vllm serve` in a lab image. The real one needs a GPU and many gigabytes.

As in vLLM 0.35, the key guards only a few prefixes, /invocations runs the model too, each
`--middleware` is imported and put outermost, and a headless rank serves nothing. As in PyTorch,
each rank listens on every interface, on a port of its own choice.
"""

import argparse
import asyncio
import http.client
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module

ENGINE = "/engine.sock"
GUARDED = "/v1", "/v2", "/inference", "/cohere"
ROUTES = {route: route for route in ("/health", "/v1/completions", "/v1/chat/completions")}
ROUTES["/invocations"] = "/v1/completions"


def answer(scope, body):
    key, given = os.environ.get("VLLM_API_KEY"), dict(scope["headers"]).get(b"authorization")
    if key and scope["path"].startswith(GUARDED) and given != f"Bearer {key}".encode():
        return 401, b'{"error": "Unauthorized"}'
    if scope["path"] not in ROUTES:
        return 404, b'{"detail": "Not Found"}'
    engine = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as engine.sock:
        if engine.sock.connect_ex(ENGINE):
            return 503, b"{}"
        engine.request(scope["method"], ROUTES[scope["path"]], body)
        reply = engine.getresponse()
        return reply.status, reply.read()


async def routes(scope, receive, send):
    status, body = answer(scope, (await receive())["body"])
    await send({"type": "http.response.start", "status": status, "headers": []})
    await send({"type": "http.response.body", "body": body})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = [(name.lower().encode(), value.encode()) for name, value in self.headers.items()]
        scope = {"type": "http", "method": self.command, "path": self.path, "headers": headers}

        async def receive():
            return {"type": "http.request", "body": body}

        async def send(message):
            if "status" in message:
                self.send_response_only(message["status"])
                self.end_headers()
            self.wfile.write(message.get("body", b""))

        asyncio.run(self.server.app(scope, receive, send))

    def do_POST(self):
        self.do_GET()


def main():
    print("started:", *sys.argv[1:], flush=True)
    parser = argparse.ArgumentParser()
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    parser.add_argument("--headless", action="store_true")
    parser.add_argument("--middleware", action="append", default=[])
    options, _ = parser.parse_known_args()
    meeting = socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True)
    meeting.set_inheritable(True)
    print("ranks meet on port", meeting.getsockname()[1], flush=True)
    if options.headless:
        if os.environ.get("BREAK_WORKER"):
            sys.exit("RuntimeError: no kernel image is available")
        os.execlp("sleep", "sleep", "infinity")
    server = ThreadingHTTPServer((options.host, options.port), Handler)
    server.app = routes
    for module, name in (path.rsplit(".", 1) for path in options.middleware):
        server.app = getattr(import_module(module), name)(server.app)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    engine = "llama-server", "--model", sys.argv[2], "--host", ENGINE
    sys.exit(subprocess.call([*engine, "--ctx-size", "512", "--threads", "1"]))


if __name__ == "__main__":
    main()
