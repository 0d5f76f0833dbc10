"""Forward a port on this machine's loopback to a service's port on its host's."""

import socket
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress
from threading import Event, Thread
from typing import NamedTuple

from fabric.tunnels import Tunnel

from sparkform.cli.exits import FAILED
from sparkform.cli.select_service import apps_named, gateways_named, selected_nodes, service_named
from sparkform.fleet.node import Node
from sparkform.resources.workloads.apps.desired import HostedApp
from sparkform.spec import BadInput
from sparkform.spec.host import LOCAL
from sparkform.spec.problems import Place
from sparkform.ssh.connection import Connection
from sparkform.ssh.shell import Shell

_LOOPBACK = "127.0.0.1"


class _End(NamedTuple):
    name: str
    node: Node
    port: int
    scheme: str = "http"
    path: str = "/v1"


def tunnel(options: Namespace) -> int:
    end = _far_end(options)
    if end.node.spec.address == LOCAL:
        print(
            f"{end.name} runs on this machine, at {end.scheme}://{_LOOPBACK}:{end.port}{end.path}"
        )
        return 0
    port = end.port if options.port is None else options.port
    with _listen(port) as listener, Shell(end.node.name, end.node.spec) as shell:
        assert shell.connection
        url = f"{end.scheme}://{_LOOPBACK}:{listener.getsockname()[1]}{end.path}"
        print(f"{end.name} on {end.node.name} is at {url} until Ctrl-C", flush=True)
        finished = Event()
        try:
            _forward(listener, shell.connection, end, finished)
        except KeyboardInterrupt:
            return 0
        finally:
            finished.set()
    print(f"{end.node.name}: {shell.connection.loss}", file=sys.stderr)
    return FAILED


def _far_end(options: Namespace) -> _End:
    """Only a request through the gateway can load an on-demand service."""
    if apps := apps_named(options.service, nodes := selected_nodes(options)):
        return _end_of(apps)
    if not (nodes := gateways_named(options.service, nodes)):
        head = service_named(options.service, options)
        if not head.service.is_on_demand:
            return _End(head.name, head.node, head.port)
        nodes = [head.node]
    gateway = nodes[0].fleet.gateways[nodes[0].name]
    return _End("the gateway", nodes[0], gateway.port, "https" if gateway.tls else "http")


def _end_of(apps: list[HostedApp]) -> _End:
    app, name = apps[0], apps[0].name
    if apps[1:]:
        fix = f"name one: {', '.join(f'{one.node.name}/{name}' for one in apps)}"
        raise BadInput.at(Place(), f"{len(apps)} hosts run `{name}`", fix)
    if not (app.spec.port and app.spec.enabled):
        cause = f"`{name}` {'has no port' if app.spec.enabled else 'is parked'}"
        raise BadInput.at(Place(), cause, "change that, and run `sparkform apply`")
    return _End(name, app.node, app.spec.port, path="/")


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        cause = f"cannot listen on port {port} here: {error}"
        fix = "name another with --port, or take any free one with --port 0"
        raise BadInput.at(Place(), cause, fix) from None


def _forward(listener: socket.socket, connection: Connection, end: _End, ended: Event) -> None:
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


def _report_refusal(child: "subprocess.Popen[bytes]", end: _End) -> None:
    if b"refused" in child.communicate()[1]:
        print(f"{end.name} did not take a connection", file=sys.stderr)
