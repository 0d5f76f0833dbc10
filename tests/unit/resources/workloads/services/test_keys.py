"""A key guards every route, and a server that leaves one open is found out."""

import asyncio
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sparkform.agent.bundle import agent_zip
from sparkform.agent.system import Failure
from sparkform.resources.workloads.services.host.key_guard import KeyGuard
from sparkform.resources.workloads.services.host.open_routes import FindOpenRoutes
from support.fleets import command_of, stock_version

VLLM = "engine: vllm, image: vllm-node, memory: 0.4"
PREFLIGHT = {"origin": "http://app.example", "access-control-request-method": "POST"}


@pytest.mark.parametrize(
    ("line", "headers", "outcome"),
    [
        ("POST /invocations", {}, 401),
        ("POST /invocations", {"authorization": "Bearer right"}, "served"),
        ("POST /v1/completions", {"authorization": "bearer right"}, "served"),
        ("POST /invocations", {"authorization": "Bearer wrong"}, 401),
        ("POST /invocations", {"authorization": "Bearer é"}, 401),
        ("POST /invocations", {"authorization": "Bearer "}, 401),
        ("POST /invocations", {"authorization": "Basic right"}, 401),
        ("POST /a-route-of-a-later-release", {}, 401),
        ("GET /health", {}, "served"),
        ("GET /metrics", {}, "served"),
        ("POST /health", {}, 401),
        ("GET /health/more", {}, 401),
        ("OPTIONS /v1/completions", PREFLIGHT, "served"),
        ("OPTIONS /invocations", {}, 401),
        ("POST /invocations", PREFLIGHT, 401),
        ("websocket /v1/realtime", {}, 1008),
        ("websocket /v1/realtime", {"authorization": "Bearer right"}, "served"),
    ],
)
def test_the_guard_admits_only_the_key(monkeypatch, line, headers, outcome):
    async def app(scope, receive, send):
        seen.append("served")

    async def send(message):
        seen.append(message.get("status") or message.get("code"))

    monkeypatch.setenv("VLLM_API_KEY", "right")
    seen, (method, path) = [], line.split()
    scope = {"type": method} if method == "websocket" else {"type": "http", "method": method}
    scope |= {"path": path, "headers": [(k.encode(), v.encode()) for k, v in headers.items()]}
    asyncio.run(KeyGuard(app)(scope, None, send))
    assert list(filter(None, seen)) == [outcome]


def test_vllm_can_import_the_guard_that_its_unit_names(folder, tmp_path):
    folder.service(f"{VLLM}, api_key: {{env: K}}", model="google/gemma-4-E4B-it")
    (member,) = folder.nodes()["a"].members
    flag, name = command_of(member).argv[-2:]
    text = stock_version(member).text
    assert flag == "--middleware" and ":}/sparkform/onhost.pyz;" in text
    assert "source=/opt/sparkform/onhost.pyz,target=/sparkform/onhost.pyz,readonly" in text
    (agent := tmp_path / "onhost.pyz").write_bytes(agent_zip())
    statement = "from {} import {}".format(*name.rsplit(".", 1))
    subprocess.run([sys.executable, "-Sc", statement], env={"PYTHONPATH": agent}, check=True)


def test_vllm_with_no_key_has_no_guard(folder):
    (member,) = folder.service(VLLM, model="google/gemma-4-E4B-it").nodes()["a"].members
    assert "--middleware" not in stock_version(member).text


@pytest.fixture
def server():
    """Its `status` takes a request's path and its Authorization."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(server.status(self.path, self.headers["Authorization"]))
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def unguarded_vllm(path, key):
    return 401 if path.startswith("/v1") else 400 if path in ("/invocations", "/score") else 404


@pytest.mark.parametrize(
    ("status", "found"),
    [
        (lambda path, key: 401, []),
        (unguarded_vllm, ["/invocations", "/score"]),
        (lambda path, key: 200 if key and path == "/generate" else 401, ["/generate"]),
        (lambda path, key: 401 if path.startswith("/v1") else 501, []),
    ],
)
def test_open_routes_are_found(server, status, found):
    server.status = status
    assert FindOpenRoutes(server.server_port).run() == found


def test_a_server_that_is_down_proves_nothing(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(Failure, match="nothing answers"):
        FindOpenRoutes(server.server_port).run()
