"""Run a llama-server for the length of a measurement, and put requests to it."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sparkform.agent.network import request
from sparkform.agent.system import Failure, Json, tail

PATIENCE = 900
_SETTINGS = "LLAMA_", "GGML_", "GLIBC_TUNABLES"


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int
    log_file: Path

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def await_health(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while request(self.port, "/health")[0] != 200:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Failure("the server did not start", tail(self.log))
            time.sleep(0.1)

    def post(self, path: str, body: Json) -> Json:
        status, text = request(self.port, path, body, timeout=PATIENCE)
        if status != 200:
            raise Failure(f"{path} answered {status}: {text[:300]}", tail(self.log))
        return json.loads(text)

    def complete(self, prompt: list[int], count: int) -> Json:
        """Token ids give a prompt an exact length."""
        body = {"prompt": prompt, "n_predict": count, "ignore_eos": True, "return_tokens": True}
        return self.post("/completion", body | {"seed": 0})


@contextmanager
def serving(argv: list[str], port: int, log: Path, **variables: str) -> Iterator[Server]:
    if request(port, "/health")[0]:
        raise Failure(f"another server answers on port {port}; stop it first")
    # A unit inherits no settings from a shell.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(_SETTINGS)}
    with log.open("ab") as file:
        process = subprocess.Popen(argv, stdout=file, stderr=file, env=inherited | variables)
    try:
        yield Server(process, port, log)
    finally:
        process.kill()
        process.wait()
