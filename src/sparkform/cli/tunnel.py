"""Forward a port on this machine's loopback to a service's port on its host's."""

import socket
import sys
from argparse import Namespace
from contextlib import suppress
from threading import Event

from fabric.tunnels import Tunnel
from paramiko import SSHException, Transport

from sparkform.cli.exits import FAILED
from sparkform.cli.select_service import service_named
from sparkform.fleet.node import Member
from sparkform.spec import BadInput
from sparkform.spec.host import LOCAL
from sparkform.spec.problems import Place
from sparkform.ssh.clients import fabric_connection

_LOOPBACK = "127.0.0.1"


def tunnel(options: Namespace) -> int:
    head = service_named(options.service, options)
    if head.node.spec.address == LOCAL:
        print(f"{head.name} runs on this machine, at http://{_LOOPBACK}:{head.port}/v1")
        return 0
    port = head.port if options.port is None else options.port
    with _listen(port) as listener, fabric_connection(head.node.spec) as connection:
        url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/v1"
        print(f"{head.name} on {head.head} is at {url} until Ctrl-C", flush=True)
        finished = Event()
        try:
            _forward(listener, connection.transport, head, finished)
        except KeyboardInterrupt:
            return 0
        finally:
            finished.set()
    print(f"{head.head}: the connection was lost", file=sys.stderr)
    return FAILED


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        cause = f"cannot listen on port {port} here: {error}"
        fix = "name another with --port, or take any free one with --port 0"
        raise BadInput.at(Place(), cause, fix) from None


def _forward(listener: socket.socket, transport: Transport, head: Member, finished: Event) -> None:
    """Fabric's `forward_local` would stop for good at the first refusal, as in a restart."""
    listener.settimeout(0.5)
    while transport.is_active():
        with suppress(TimeoutError):
            client, origin = listener.accept()
            # Tokens stream in small writes.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                channel = transport.open_channel("direct-tcpip", (_LOOPBACK, head.port), origin)
            except (SSHException, EOFError) as error:
                print(f"{head.name} did not take a connection: {error}", file=sys.stderr)
                client.close()
            else:
                Tunnel(channel, client, finished).start()
