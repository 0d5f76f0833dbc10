"""Forward a port on this machine's loopback to a service's port on its host's."""

import socket
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress
from threading import Event, Thread

from fabric.tunnels import Tunnel

from sparkform.cli.exits import FAILED
from sparkform.cli.select_recorded import found_workloads
from sparkform.cli.select_service import workload_named
from sparkform.fleet.workload import Workload
from sparkform.spec import BadInput
from sparkform.spec.host import LOCAL
from sparkform.spec.problems import Place
from sparkform.ssh.connection import Connection
from sparkform.ssh.shell import Shell

_LOOPBACK = "127.0.0.1"


def tunnel(options: Namespace) -> int:
    end = workload_named(options.service, options, found_workloads).front
    if not end.port:
        fix = "change that, and run `sparkform apply`"
        raise BadInput.at(Place(), f"`{end.name}` has no port", fix)
    if end.node.spec.address == LOCAL:
        print(f"{end.label} runs on this machine, at {end.url()}")
        return 0
    port = end.port if options.port is None else options.port
    with _listen(port) as listener, Shell(end.node.name, end.node.spec) as shell:
        assert shell.connection
        url = end.url(port=listener.getsockname()[1])
        print(f"{end.label} on {end.node.name} is at {url} until Ctrl-C", flush=True)
        finished = Event()
        try:
            _forward(listener, shell.connection, end, finished)
        except KeyboardInterrupt:
            return 0
        finally:
            finished.set()
    print(f"{end.node.name}: {shell.connection.loss}", file=sys.stderr)
    return FAILED


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        cause = f"cannot listen on port {port} here: {error}"
        fix = "name another with --port, or take any free one with --port 0"
        raise BadInput.at(Place(), cause, fix) from None


def _forward(listener: socket.socket, connection: Connection, end: Workload, ended: Event) -> None:
    """Fabric's `forward_local` would log in by itself, and stop for good at the first refusal."""
    listener.settimeout(0.5)
    words = "-W", f"{_LOOPBACK}:{end.port}", "--", connection.route.address
    while connection.is_open:
        with suppress(TimeoutError, ConnectionError):
            client, _ = listener.accept()
            # Tokens stream in small writes.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            near, far = socket.socketpair()
            with far:
                child = connection.start(*words, stdin=far, stdout=far, stderr=subprocess.PIPE)
            Tunnel(near, client, ended).start()
            Thread(target=_report_refusal, args=(child, end), daemon=True).start()


def _report_refusal(child: "subprocess.Popen[bytes]", end: Workload) -> None:
    if b"refused" in child.communicate()[1]:
        print(f"{end.label} did not take a connection", file=sys.stderr)
