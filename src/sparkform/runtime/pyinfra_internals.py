"""Every use of pyinfra that its documentation does not promise. A test holds each name to it."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, cast

import click
from pyinfra import logger
from pyinfra.api import Host, State, StringCommand
from pyinfra.api.arguments import (
    CONNECTOR_ARGUMENT_KEYS,
    ConnectorArguments,
    all_argument_meta,
    pop_global_arguments,
)
from pyinfra.api.exceptions import ConnectError
from pyinfra.api.operation import OperationMeta
from pyinfra.api.output import echo
from pyinfra.api.state import StateStage
from pyinfra.api.util import get_file_io
from pyinfra.connectors import util
from pyinfra.connectors.base import BaseConnector
from pyinfra.connectors.local import LocalConnector
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.context import ctx_host, ctx_state

__all__ = [
    "BaseConnector",
    "ConnectError",
    "ConnectorArguments",
    "Host",
    "LocalConnector",
    "SSHConnector",
    "get_file_io",
]

# Words of its log and of its errors.
SUCCESS, NO_CHANGES, NO_HOSTS = "Success", "No changes", "No hosts remaining"
STARTING, TABLE_HEADING, _PROPOSAL = "Starting operation: ", "Operation  ", "Detected changes"
OPERATION_FAILED = "Error: executed "
GLOBAL_ARGUMENTS = all_argument_meta.keys()
Condition = Callable[[], bool]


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


class CommandWithInput(StringCommand):
    """A fact cannot set `_stdin`, but pyinfra hands its command to the connector as it is."""

    def __init__(self, command: str, stdin: str) -> None:
        super().__init__(command)
        self.stdin = stdin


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


def limit_matches_nothing(state: State) -> bool:
    return state.limit_hosts is not None and not state.limit_hosts


def id_of(meta: OperationMeta) -> str:
    return meta._hash


def present_operation(host: Host) -> str | None:
    return host.current_op_hash or host.executing_op_hash


def is_nested(host: Host) -> bool:
    return bool(host.nested_executing_op_hash)


def takes_part(host: Host, operation: str) -> bool:
    data = host.state.ops[host].get(operation)
    return data is not None and all(holds() for holds in _conditions(data.global_arguments))


@contextmanager
def as_deploy(host: Host, title: str | None, given: dict[str, Any]) -> Iterator[tuple[bool, Any]]:
    """Give whether the block's operations may run, and their sudo password.

    Its conditions, with those around it, are judged once, so that all of them run or none.
    """
    around, own = (pop_global_arguments(host.state, host, dict(k))[0] for k in ({}, given))
    conditions = list(dict.fromkeys([*_conditions(around), *_conditions(own)]))

    def judge() -> bool:
        # Another host may be the first to ask.
        with ctx_host.use(host):
            return all(holds() for holds in conditions)

    verdict, outer_title = cache(judge), host.current_deploy_name
    joined = [lambda: verdict() if host.state.is_executing else judge()] if conditions else []
    kept: Any = {
        "_if": joined,
        "_sudo_password": own["_sudo_password"],
        "_parallel": own["_parallel"],
    }
    with host.deploy(title or "", None, None):
        host.current_deploy_kwargs = kept
        host.current_deploy_name = host.current_deploy_name if title else outer_title
        yield not conditions or foresee(host, conditions), own["_sudo_password"]


def foresee(host: Host, conditions: Sequence[Condition] = ()) -> bool:
    """Take out of the host's plan each operation whose condition the plan would not meet.

    pyinfra itself counts every one as a change. Give whether further `conditions` may hold.
    """

    def may_hold(some: Sequence[Condition]) -> bool:
        try:
            return all(holds() for holds in some)
        except Exception:
            # It asks for what only a real run has, such as an operation's output.
            return True

    if host.state.is_executing or not host.state.should_check_for_changes():
        return True
    recorded = list(host.state.ops[host].values())
    try:
        for data in recorded:
            meta = data.operation_meta
            changes = meta._maybe_is_change and may_hold(_conditions(data.global_arguments))
            meta._maybe_is_change, meta._success = changes, True
            meta._commands = ["a change"] if changes else []
        return may_hold(conditions)
    finally:
        for data in recorded:
            data.operation_meta._success = data.operation_meta._commands = None


def _conditions(arguments: Any) -> list[Condition]:
    given = arguments.get("_if") or []
    return given if isinstance(given, list) else [given]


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


def run_command(
    host: Host,
    command: str,
    stdin: str | Iterator[bytes],
    *,
    sudo: bool,
    seconds: int | None,
    password: str | None = None,
    is_private: bool = False,
) -> tuple[bool, str]:
    """Give whether it succeeded, and its output and errors."""
    state, arguments = host.state, _arguments(host, sudo) | {"_stdin": stdin, "_timeout": seconds}
    arguments |= {"_sudo_password": password} if password else {}
    shows = state.print_output and not is_private
    verbosity = {"print_output": shows, "print_input": state.print_input}
    succeeded, output = host.run_shell_command(StringCommand(command), **verbosity, **arguments)
    return succeeded, output.output


def unix_command(host: Host, command: Any, arguments: dict[str, Any]) -> StringCommand:
    """Wrap it in the shell, folder, variables and user that an operation's arguments name."""
    return util.make_unix_command_for_host(host.state, host, command, **arguments)


def stdin_bytes(stdin: Any) -> bytes:
    """The bytes that an operation's `_stdin` stands for."""
    chunks: list[bytes] = []
    util.write_stdin(stdin or [], SimpleNamespace(write=chunks.append, close=lambda: None))
    return b"".join(chunks)


def collect(host: Host, output: Iterable[bytes], errors: Iterable[bytes], shows: bool) -> Any:
    texts = ((line.decode(errors="replace") for line in lines) for lines in (output, errors))
    return util.read_output_buffers(next(texts), next(texts), None, shows, host.print_prefix)


def show_input(host: Host, command: str) -> None:
    echo(f"{host.print_prefix}>>> {command}", err=True)


def run_here(host: Host, command: str, shows: bool) -> None:
    status, output = util.run_local_process(command, None, None, shows, host.print_prefix)
    if status:
        raise OSError(output.stderr)


def when_hosts_exist(state: State, act: Callable[[], None]) -> None:
    """An inventory is read before pyinfra has connectors or takes callbacks."""

    def initialise(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        act()

    _wrap(state, "init", initialise)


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

    def show(text: object = None, **options: Any) -> None:
        if not str(text).lstrip().startswith(_PROPOSAL):
            click.echo(text, **options)

    command.click = SimpleNamespace(**vars(click) | {"echo": show})


def fail_at_the_end(has_failed: Callable[[], bool]) -> None:
    """Let the command exit with 1 for a fault of the whole fleet, which is no one host's."""

    def end(original: Callable[[], None]) -> None:
        sys.exit(1) if has_failed() else original()

    if command := sys.modules.get("pyinfra_cli.cli"):
        _wrap(command, "_exit", end)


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


def _arguments(host: Host, sudo: bool) -> Any:
    wanted: dict[str, Any] = {"_sudo": sudo}
    arguments, _ = pop_global_arguments(host.state, host, wanted)
    return {key: value for key, value in arguments.items() if key in CONNECTOR_ARGUMENT_KEYS}
