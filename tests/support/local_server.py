"""The real llama-server on loopback, for what needs no host."""

import socket
import subprocess
from contextlib import contextmanager

from sparkform.agent.network import request
from support.prebuilt import on_this_machine
from support.rig import until


@contextmanager
def serving(build, model, *args):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    flags = "--model", model, "--port", port, "--ctx-size", 2048, "--threads", 1, *args
    words = list(map(str, (*on_this_machine(build / "llama-server"), *flags)))
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            until(lambda: request(port, "/health")[0] == 200, 120)
            yield port
        finally:
            server.kill()
