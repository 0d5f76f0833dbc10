"""Send pyinfra along the route that OpenSSH would take, and explain a host that it cannot reach."""

from collections.abc import Callable
from functools import partial

import gevent

from sparkform.fleet.node import Node
from sparkform.runtime import pyinfra_internals as internals
from sparkform.runtime.pyinfra_internals import ConnectError, Host
from sparkform.runtime.remote import Remote, remote_of
from sparkform.runtime.run import Run, node_of
from sparkform.ssh.diagnosis import diagnosed
from sparkform.ssh.liveness import SILENT_SECONDS, hang_up_on_silence
from sparkform.ssh.route import Route


def follow_routes(run: Run) -> None:
    def route_each_host() -> None:
        for host in run.state.inventory:
            if node := node_of(host):
                internals.wrap_connecting(host, partial(_connect, run, host, node))

    # Otherwise gevent starts to listen only after the first child, whose end it may then miss.
    gevent.get_hub().loop.install_sigchld()
    internals.drop_advice_on_host_keys()
    internals.when_hosts_exist(run.state, route_each_host)


def _connect(run: Run, host: Host, node: Node, connect: Callable[[], None]) -> None:
    declared = internals.ssh_settings(host)
    # pyinfra's --ssh-user and --ssh-port win.
    given = {"user": declared["ssh_user"], "port": declared["ssh_port"]}
    route = Route(declared["ssh_hostname"], node.spec.ssh.model_copy(update=given))
    further = declared["ssh_paramiko_connect_kwargs"] or {}
    try:
        # OpenSSH also says `ask` when nothing is set, and there pyinfra's default holds.
        policy = declared["ssh_strict_host_key_checking"] if route.policy == "ask" else route.policy
        with (
            route.way(policy) as way,
            internals.other_ssh_settings(
                host,
                ssh_config_file=way.config_file,
                ssh_strict_host_key_checking=None,
                ssh_paramiko_connect_kwargs={"sock": way.sock} | further,
            ),
        ):
            connect()
    except (ConnectError, OSError) as error:
        if host in run.state.activated_hosts:
            # It is rebooting, and whoever waits for it expects this.
            raise ConnectError(str(error)) from None
        # Where no server answered, OpenSSH has nothing to add.
        is_silent = str(error).startswith(internals.NO_ANSWER) and route.is_direct
        message = f"unreachable: {error}" if is_silent else str(diagnosed(route, error))
        run.failures[node.name] = [message]
        raise ConnectError(message) from None
    run.hostnames[node.name] = route.setting("hostname")
    run.direct |= {node.name} if route.is_direct else set()
    hang_up_on_silence(internals.transport_of(host), partial(_tell_of_silence, remote_of(host)))


def _tell_of_silence(remote: Remote, seconds: int) -> None:
    if seconds == SILENT_SECONDS // 4:
        remote.say(f"silent for {seconds} s; it is given up at {SILENT_SECONDS}")
    elif seconds == SILENT_SECONDS:
        remote.loss = f"it was silent for {seconds} s, so its connection was closed"
