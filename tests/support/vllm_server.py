"""Stands in for `vllm serve` in a lab image. The real one needs a GPU and many gigabytes.

As in vLLM 0.35, the key guards only a few prefixes, /invocations runs the model too, each
`--middleware` is imported and put outermost, and a headless rank serves nothing.
"""

import argparse
import asyncio
import os
from importlib import import_module

from engine_core import Engine, listen

GUARDED = "/v1", "/v2", "/inference", "/cohere"


def route(scope, body):
    key, given = os.environ.get("VLLM_API_KEY"), dict(scope["headers"]).get(b"authorization")
    if key and scope["path"].startswith(GUARDED) and given != f"Bearer {key}".encode():
        return 401, b'{"error": "Unauthorized"}'
    if scope["path"] == "/metrics":
        return engine.metrics("vllm")
    path = scope["path"].replace("/invocations", "/v1/completions")
    return engine.answer(scope["method"], path, body)


async def app(scope, receive, send):
    status, body = route(scope, (await receive())["body"])
    await send({"type": "http.response.start", "status": status, "headers": []})
    await send({"type": "http.response.body", "body": body})


def answer(method, path, headers, body):
    pairs = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    sent = []

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": method, "path": path, "headers": pairs}
    asyncio.run(outermost(scope, receive, send))
    return sent[0]["status"], b"".join(message.get("body", b"") for message in sent)


parser = argparse.ArgumentParser()
for name in ("verb", "model", "--host", "--master-addr"):
    parser.add_argument(name)
for name in ("--port", "--nnodes", "--node-rank", "--master-port"):
    parser.add_argument(name, type=int, default=0)
parser.add_argument("--headless", action="store_true")
parser.add_argument("--middleware", action="append", default=[])
options, _ = parser.parse_known_args()
engine = Engine(options.node_rank, options.nnodes, options.master_addr, options.master_port)
outermost = app
for module, name in (path.rsplit(".", 1) for path in options.middleware):
    outermost = getattr(import_module(module), name)(outermost)
if not options.headless:
    listen(options.host, options.port, answer)
engine.run(options.model)
