"""What runs on a fake host: the real agent and HAProxy, and stand-ins for the engines."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import Future
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from itertools import count, pairwise

from support.fake.sandbox import localized
from support.forks import Fork
from support.servers import HAPROXY

# Beyond any real one, so that a stray signal would hit nothing.
_PIDS = count(5_000_000)
_WITH_A_VALUE = (
    "model alias host port api-key-file ctx-size parallel ubatch-size batch-size cache-type-k "
    "cache-type-v flash-attn cache-ram ctx-checkpoints fit load-mode rpc device n-gpu-layers "
    "tensor-split threads temp"
)
_SWITCHES = "kv-unified jinja metrics embeddings reranking no-cache-idle-slots"
_CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome"}


class Process:
    """It shows in /proc, and does nothing until it is ended."""

    def __init__(self, host, argv, unit=None, parent=1):
        self.host, self.argv, self.unit, self.parent = host, argv, unit, parent
        self.name, self.pid, self._status = argv[0].rpartition("/")[2], next(_PIDS), Future()
        self.is_frozen, self.port, self.clients = False, None, set()
        self.started_from, self._ending = unit and unit.text, threading.Lock()
        group = f"system.slice/{unit.name}" if unit else "user.slice"
        host.put(f"/proc/{self.pid}/cgroup", f"0::/{group}\n")
        self._show("S")
        host.processes[self.pid] = self

    @property
    def is_alive(self):
        return not self._status.done()

    def begin(self):
        pass

    def wait(self):
        return self._status.result()

    def when_ended(self, act):
        self._status.add_done_callback(lambda status: act())

    def take_signal(self, number):
        if number in (signal.SIGSTOP, signal.SIGCONT):
            self.is_frozen = number == signal.SIGSTOP
            self._show("T" if self.is_frozen else "S")
        else:
            self.end()

    def end(self, status=-signal.SIGKILL):
        with self._ending:
            if self.is_alive:
                self._close()
                shutil.rmtree(self.host.path(f"/proc/{self.pid}"), ignore_errors=True)
                del self.host.processes[self.pid]
                self._status.set_result(status)

    def _close(self):
        pass

    def _show(self, state):
        stat = f"{self.pid} ({self.name}) {state} {self.parent}{' 0' * 40}\n"
        self.host.put(f"/proc/{self.pid}/stat", stat)

    def _follow(self, child):
        threading.Thread(target=lambda: self.end(child.wait()), daemon=True).start()


class Agent(Process):
    _fork = None

    def begin(self, files=None, is_root=True):
        host, unit = self.host, self.unit
        env = {"PATH": "/usr/sbin:/usr/bin"} | ({} if unit else {"SUDO_USER": "nvidia"})
        facts = {"root": host.root, "door": host.door, "name": host.name, "address": host.address}
        facts |= {"pid": self.pid, "parent": self.parent, "uid": 0 if is_root else 1000}
        facts |= {"clock": host.clock, "free_disk": host.free_disk}
        facts["is_filtered"] = bool(unit and unit.settings("IPAddressDeny"))
        with open(os.devnull) as nothing, host.journal(unit).open("a") as log:  # noqa: PTH123
            if unit:
                env |= {"INVOCATION_ID": unit.invocation}
                env |= {"MAINPID": str(main.pid)} if (main := unit.main) else {}
                files = {0: nothing.fileno(), 1: log.fileno(), 2: log.fileno()} | unit.files
            with self._ending:
                if self.is_alive:
                    self._fork = Fork(host.lab.agents, files, env, argv=self.argv[3:], **facts)
                    self._follow(self._fork)

    def _close(self):
        if self._fork:
            self._fork.kill()
            self._fork.wait()


class Haproxy(Process):
    """The real one, with the host's places in its configuration. It only checks, given `-c`."""

    _child = None

    def begin(self):
        argv = [HAPROXY, *self.argv[1:-1], self._configure()]
        with self.host.journal(self.unit).open("a") as log:
            self._child = subprocess.Popen(argv, stdout=log, stderr=log, start_new_session=True)
        # It shows whether HAProxy listens for a signal yet.
        self.host.path(f"/proc/{self.pid}/status").symlink_to(f"/proc/{self._child.pid}/status")
        self._follow(self._child)

    def take_signal(self, number):
        self._configure()
        self._child.send_signal(number)

    def _configure(self):
        host = self.host
        text = re.sub(r"\s+(user|group) haproxy\b", "", host.read(self.argv[-1]))
        self.bound, self.port = re.search(r"bind ([\d.]+):(\d+)", text).groups()
        text = localized(text, host.root, host.address)
        # A peer that has no such address is not to be looked for beyond this machine.
        text = re.sub(r"\b192(\.\d+){3}\b", lambda at: host.route(at[0]) or host.lab.nowhere, text)
        (path := host.folder / f"haproxy-{self.pid}.cfg").write_text(text)
        return path

    def _close(self):
        if self._child and self._child.poll() is None:
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()


class Server(Process):
    """Answers every request, if it was given a `--port`."""

    _listener = None

    def begin(self):
        self.options = dict(pairwise([*self.argv, ""]))
        if fault := self._fault():
            with self.host.journal(self.unit).open("a") as log:
                print(fault, file=log)
            self.end(1)
        elif "--port" in self.options:
            self._listener = socket.create_server((self.host.address, int(self.options["--port"])))
            self.bound, self.port = self.options.get("--host", "0.0.0.0"), self.options["--port"]
            threading.Thread(target=self._accept, daemon=True).start()

    def answer(self, path, body, key):
        return 200, {}

    def _fault(self):
        is_broken = self.host.crashing and self.host.crashing in self.unit.text
        return "Segmentation fault" if is_broken else None

    def _accept(self):
        with self._listener, suppress(OSError):
            while True:
                self.clients.add(client := self._listener.accept()[0])
                threading.Thread(target=self._attend, args=[client], daemon=True).start()

    def _attend(self, client):
        with client, suppress(OSError):
            self._talk(client)
        self.clients.discard(client)

    def _talk(self, client):
        _Http(client, ("", 0), self)

    def _close(self):
        for one in filter(None, (self._listener, *list(self.clients))):
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)


class Worker(Server):
    """It hangs up on nonsense, as ggml's RPC server does."""

    def _talk(self, client):
        client.recv(1)


class LlamaServer(Server):
    """It knows three capitals. It needs its model and its workers, as the real one does."""

    answered = 0

    @staticmethod
    def describe(flag):
        """What it prints for a flag that starts no server."""
        flags = [f"--{name} VALUE" for name in _WITH_A_VALUE.split()]
        flags += [f"--{name}" for name in _SWITCHES.split()]
        said = {"--version": "version: 1 (fake)", "--list-devices": "CUDA0: NVIDIA GB10"}
        return said.get(flag) or "\n".join(flags)

    def answer(self, path, body, key):
        host, key_file = self.host, self.options.get("--api-key-file")
        if not host.may_load.is_set() and self.unit.state[0] != "active":
            return 503, {"error": {"message": "Loading model"}}
        if path == "/health":
            return 200, {"status": "ok"}
        if key_file and key != host.read(key_file).strip():
            return 401, {"error": {"message": "Invalid API Key"}}
        if path == "/metrics":
            return 200, "llamacpp:n_decode_total 1\nllamacpp:requests_processing 0\n"
        if not path.endswith("/completions"):
            return 404, {"error": {"message": "File Not Found"}}
        if not all(worker.is_alive for worker in self._workers):
            return 500, {"error": {"message": "Remote RPC server crashed"}}
        self.answered += 1
        asked = str(body.get("messages") or body.get("prompt"))
        known = (city for land, city in _CAPITALS.items() if land in asked)
        text = "#" if host.babbling and host.babbling in self.unit.text else next(known, "Hello")
        choice = {"text": text, "message": {"content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": len(asked.split()), "completion_tokens": 1}
        return 200, {"model": self.options["--alias"], "choices": [choice], "usage": usage}

    def _fault(self):
        places = filter(None, self.options.get("--rpc", "").split(","))
        self._workers = [self.host.reach(*place.split(":")) for place in places]
        if not re.fullmatch(r"[\d.]+", self.options.get("--temp", "0")):
            return 'error while handling argument "--temp": stof'
        if not self.host.read(self.options["--model"]).startswith("GGUF"):
            return "llama_model_load: error loading model: failed to read magic"
        return super()._fault() if all(self._workers) else "Failed to connect to RPC server"


class _Http(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        key = self.headers.get("authorization", "").removeprefix("Bearer ")
        if self.server.is_frozen:
            self.server.wait()
        status, reply = self.server.answer(self.path, body, key)
        text = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("content-length", len(text))
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_GET

    def log_message(self, *_):
        pass


# By the name of the file that is run. Any other is a `Server`.
PROGRAMS = {
    "python3": Agent,
    "haproxy": Haproxy,
    "llama-server": LlamaServer,
    "ggml-rpc-server": Worker,
}
