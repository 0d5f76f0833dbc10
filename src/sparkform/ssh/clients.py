"""Fabric and testinfra, each sent along a host's route."""

import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import fabric
import paramiko
import testinfra
from testinfra.host import Host as TestinfraHost

from sparkform.runtime.pyinfra_internals import SSH_CONFIG_ARGUMENT, SSHClient
from sparkform.spec import Host
from sparkform.spec.host import LOCAL
from sparkform.ssh.diagnosis import diagnosed
from sparkform.ssh.liveness import ASK_EVERY, SILENT_SECONDS, hang_up_on_silence
from sparkform.ssh.route import Route, Unreachable

_CONNECT_SECONDS = 10


def fabric_connection(spec: Host) -> fabric.Connection:
    """Open, or else `Unreachable`."""
    route = Route(spec.address, spec.ssh)
    if route.known_keys is None and route.policy == "ask" and sys.stdin.isatty():
        # OpenSSH shows the fingerprint, asks, and remembers the answer.
        keys_only = "-oPreferredAuthentications=publickey"
        subprocess.run(["ssh", "-n", keys_only, *route.options, route.address, "true"])
        route = Route(spec.address, spec.ssh)
    with route.way("yes" if route.policy == "ask" else route.policy) as way:
        connection = fabric.Connection(
            route.address,
            user=route.setting("user"),
            port=int(route.setting("port")),
            config=fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True),
            connect_timeout=_CONNECT_SECONDS,
            connect_kwargs={SSH_CONFIG_ARGUMENT: way.config_file, "sock": way.sock},
        )
        # Fabric's own client accepts any host key. This one also logs in just as a deploy does.
        connection.client = SSHClient()
        try:
            connection.open()
        except (OSError, EOFError, paramiko.SSHException) as error:
            connection.client.close()
            raise diagnosed(route, error) from None
    hang_up_on_silence(connection.transport)
    return connection


def testinfra_host(spec: Host, control_folder: Path) -> TestinfraHost:
    """One that has answered, or else `Unreachable`."""
    if spec.address == LOCAL:
        return testinfra.get_host("local://")
    found = _reached(Route(spec.address, spec.ssh), control_folder)
    if isinstance(found, str):
        raise Unreachable(found)
    return found


@cache
def _reached(route: Route, control_folder: Path) -> TestinfraHost | str:
    # With `no`, OpenSSH would let a changed key pass, which the other clients never do.
    policy = "accept-new" if route.policy == "no" else route.policy
    options = [*route.options, "-oBatchMode=yes", f"-oStrictHostKeyChecking={policy}"]
    options += [
        f"-oServerAliveInterval={ASK_EVERY}",
        f"-oServerAliveCountMax={SILENT_SECONDS // ASK_EVERY}",
    ]
    # Spelled out, since a bare name selects a backend that accepts any host key.
    host = testinfra.get_host(
        f"ssh://{f'[{route.address}]' if ':' in route.address else route.address}",
        ssh_extra_args=shlex.join(options),
        controlpath=f"{control_folder}/%%C",
        controlpersist=5,
    )
    try:
        host.run("true")
    except RuntimeError as error:
        return str(diagnosed(route, error.args[0].stderr.strip()))
    return host
