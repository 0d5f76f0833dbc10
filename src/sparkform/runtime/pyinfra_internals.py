"""Every use of pyinfra that its documentation does not promise. A test holds each name to it."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import click
from paramiko import Channel, Transport
from pyinfra import logger
from pyinfra.api import Host, State, StringCommand
from pyinfra.api.arguments import CONNECTOR_ARGUMENT_KEYS, pop_global_arguments
from pyinfra.api.exceptions import ConnectError
from pyinfra.api.operation import OperationMeta
from pyinfra.api.state import StateStage
from pyinfra.connectors import util
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.connectors.sshuserclient import SSHClient
from pyinfra.connectors.sshuserclient.client import get_ssh_config
from pyinfra.context import ctx_host, ctx_state

__all__ = ["ConnectError", "Host", "SSHClient", "get_ssh_config"]

# Words of its log and of its errors.
NO_ANSWER = "Could not connect", "Could not resolve"
KEY_ADVICE = "WARNING: REMOTE HOST", "Someone could be", "If this is expected", "    ssh-keygen -R"
SUCCESS, NO_CHANGES, NO_HOSTS = "Success", "No changes", "No hosts remaining"
STARTING, TABLE_HEADING, _PROPOSAL = "Starting operation: ", "Operation  ", "Detected changes"
OPERATION_FAILED = "Error: executed "
# Keys of a host's `connector_data`, and of a connection's arguments.
SUDO_PASSWORD, SSH_CONFIG_ARGUMENT = "prompted_sudo_password", "_pyinfra_ssh_config_file"


@dataclass(frozen=True)
class Operation:
    """One operation on one host, as far as it has come."""

    id: str
    name: str
    meta: OperationMeta
    has_condition: bool

    @property
    def would_change(self) -> bool:
        return bool(self.meta._maybe_is_change)


def current_state() -> State | None:
    return cast(State, ctx_state.get()) if ctx_state.isset() else None


def current_host() -> Host:
    return cast(Host, ctx_host.get())


def is_on_a_host() -> bool:
    return bool(ctx_host.isset())


def cli_option(name: str) -> Any:
    """None outside the `pyinfra` command, and outside its first greenlet."""
    context = click.get_current_context(silent=True)
    return context.params.get(name) if context else None


def id_of(meta: OperationMeta) -> str:
    return meta._hash


def present_operation(host: Host) -> str | None:
    return host.current_op_hash or host.executing_op_hash


def is_nested(host: Host) -> bool:
    return bool(host.nested_executing_op_hash)


def takes_part(host: Host, operation: str) -> bool:
    return operation in host.state.ops[host]


def name_of(state: State, operation: str) -> str:
    return ", ".join(sorted(state.get_op_meta(operation).names))


def operations_of(host: Host) -> Iterator[Operation]:
    for key, data in host.state.ops[host].items():
        has_condition = bool(data.global_arguments.get("_if"))
        yield Operation(key, name_of(host.state, key), data.operation_meta, has_condition)


def has_executed_all(state: State) -> bool:
    return state.current_stage == StateStage.Disconnect


def abandon_operations(state: State) -> None:
    if state.initialised and state.pool is not None:
        state.pool.kill(block=False)


def wrap_log_handlers(wrap: Callable[[logging.Handler], logging.Handler]) -> None:
    logger.handlers = [wrap(handler) for handler in logger.handlers]


def drop_advice_on_host_keys() -> None:
    """It names no file, and can name the wrong host."""
    logger.addFilter(lambda record: not str(record.msg).startswith(KEY_ADVICE))


def run_command(host: Host, command: str, stdin: str, *, sudo: bool, seconds: int) -> str:
    """Give its output and errors."""
    state, arguments = host.state, _arguments(host, sudo) | {"_stdin": stdin, "_timeout": seconds}
    verbosity = {"print_output": state.print_output, "print_input": state.print_input}
    return host.run_shell_command(StringCommand(command), **verbosity, **arguments)[1].output


def open_channel(host: Host, script: StringCommand, seconds: int) -> Channel:
    """Start it as root. paramiko's own stdin prints a traceback if it outlives its connection."""
    arguments = _arguments(host, sudo=True)
    util.extract_control_arguments(arguments)
    command = util.make_unix_command_for_host(host.state, host, script, **arguments)
    channel: Channel = transport_of(host).open_session(timeout=seconds)
    channel.settimeout(seconds)
    channel.exec_command(command.get_raw_value())
    return channel


def transport_of(host: Host) -> Transport:
    return cast(Transport, _ssh(host).client.get_transport())


def drop_connection(host: Host) -> None:
    _ssh(host).client.close()
    util.clear_askpass_cache(host)


def when_hosts_exist(state: State, act: Callable[[], None]) -> None:
    """An inventory is read before pyinfra has connectors or takes callbacks."""

    def initialise(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        act()

    _wrap(state, "init", initialise)


def wrap_connecting(host: Host, around: Callable[[Callable[[], None]], None]) -> None:
    if isinstance(host.connector, SSHConnector):
        _wrap(host.connector, "connect", around)


def ssh_settings(host: Host) -> dict[str, Any]:
    return cast(dict[str, Any], _ssh(host).data)


@contextmanager
def other_ssh_settings(host: Host, **changes: object) -> Iterator[None]:
    declared = ssh_settings(host)
    _ssh(host).data = declared | changes
    try:
        yield
    finally:
        _ssh(host).data = declared


def wrap_deploys(around: Callable[[Callable[[], None], str], None]) -> None:
    """Run `around` in the place of each deploy on each host. No callback marks a deploy's end."""

    def load(original: Callable[..., None], state: State, deploy: Any, name: str) -> None:
        original(state, partial(around, deploy, name), name)

    if loader := sys.modules.get("pyinfra_cli.util"):
        _wrap(loader, "_parallel_load_hosts", load)


def replace_prompts(confirm: Callable[[], bool]) -> None:
    """Ask `confirm` before any change, in the place of pyinfra's caveat and prompt.

    Its other prompts are about a failed host, which never stops the rest.
    """
    command: Any = sys.modules["pyinfra_cli.cli"]
    command._do_confirm = lambda text: confirm() if text.startswith(_PROPOSAL) else True

    def echo(text: object = None, **options: Any) -> None:
        if not str(text).lstrip().startswith(_PROPOSAL):
            click.echo(text, **options)

    command.click = SimpleNamespace(**vars(click) | {"echo": echo})


def unwrapped(error: BaseException) -> BaseException:
    """Give what a deploy file really raised."""
    return getattr(error, "exception", error)


def put_every_group_in_all() -> None:
    """Once an inventory file defines `all`, pyinfra ignores hosts that only other groups have."""

    def build(original: Callable[..., Any], everyone: Any, **groups: Any) -> Any:
        hosts = {_host_name(host): host for host in everyone[0]}
        named = (host for key in groups if key != "override_data" for host in groups[key][0])
        further = dict.fromkeys(name for name in map(_host_name, named) if name not in hosts)
        return original(([*everyone[0], *further], everyone[1]), **groups)

    if loader := sys.modules.get("pyinfra_cli.inventory"):
        _wrap(loader, "Inventory", build)


def _host_name(entry: str | tuple[str, object]) -> str:
    return entry if isinstance(entry, str) else entry[0]


def _wrap(owner: object, name: str, around: Callable[..., Any]) -> None:
    setattr(owner, name, partial(around, getattr(owner, name)))


def _ssh(host: Host) -> Any:
    return host.connector


def _arguments(host: Host, sudo: bool) -> Any:
    wanted: dict[str, Any] = {"_sudo": sudo}
    arguments, _ = pop_global_arguments(host.state, host, wanted)
    return {key: value for key, value in arguments.items() if key in CONNECTOR_ARGUMENT_KEYS}
