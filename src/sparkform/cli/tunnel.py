"""Forward a port on this machine's loopback to a service's port on its host's."""

import socket
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress
from threading import Event, Thread

from fabric.tunnels import Tunnel

from sparkform.cli.exits import FAILED
from sparkform.cli.select_service import service_named
from sparkform.fleet.node import Member
from sparkform.spec import BadInput
from sparkform.spec.host import LOCAL
from sparkform.spec.problems import Place
from sparkform.ssh.connection import Connection
from sparkform.ssh.shell import Shell

_LOOPBACK = "127.0.0.1"


def tunnel(options: Namespace) -> int:
    head = service_named(options.service, options)
    if head.node.spec.address == LOCAL:
        print(f"{head.name} runs on this machine, at http://{_LOOPBACK}:{head.port}/v1")
        return 0
    port = head.port if options.port is None else options.port
    with _listen(port) as listener, Shell(head.head, head.node.spec) as shell:
        assert shell.connection
        url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/v1"
        print(f"{head.name} on {head.head} is at {url} until Ctrl-C", flush=True)
        finished = Event()
        try:
            _forward(listener, shell.connection, head, finished)
        except KeyboardInterrupt:
            return 0
        finally:
            finished.set()
    print(f"{head.head}: {shell.connection.loss}", file=sys.stderr)
    return FAILED


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        cause = f"cannot listen on port {port} here: {error}"
        fix = "name another with --port, or take any free one with --port 0"
        raise BadInput.at(Place(), cause, fix) from None


def _forward(listener: socket.socket, connection: Connection, head: Member, ended: Event) -> None:
    """Fabric's `forward_local` would log in by itself, and stop for good at the first refusal."""
    listener.settimeout(0.5)
    words = "-W", f"{_LOOPBACK}:{head.port}", "--", connection.route.address
    while connection.is_open:
        with suppress(TimeoutError, ConnectionError):
            client, _ = listener.accept()
            # Tokens stream in small writes.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            near, far = socket.socketpair()
            with far:
                child = connection.start(*words, stdin=far, stdout=far, stderr=subprocess.PIPE)
            Tunnel(near, client, ended).start()
            Thread(target=_report_refusal, args=(child, head), daemon=True).start()


def _report_refusal(child: "subprocess.Popen[bytes]", head: Member) -> None:
    if b"refused" in child.communicate()[1]:
        print(f"{head.name} did not take a connection", file=sys.stderr)
