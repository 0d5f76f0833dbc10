"""pyinfra's connectors for SSH and for this machine, which run every operation in a `Shell`."""

import shlex
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import gevent
from pyinfra import logger

from sparkform.runtime import pyinfra_internals as internals
from sparkform.runtime.pyinfra_internals import ConnectError, LocalConnector, SSHConnector
from sparkform.runtime.remote import remote_of, say_of
from sparkform.runtime.run import Run, current_run, node_of
from sparkform.spec.host import LOCAL, Host, Ssh
from sparkform.ssh.command import Command, Sudo
from sparkform.ssh.route import Route, Unreachable
from sparkform.ssh.shell import Shell

_SUDO_FLAGS = {"_use_sudo_login": "-i", "_preserve_sudo_env": "-E"}


def connect_through_shells(run: Run) -> None:
    def replace_connectors() -> None:
        for host in run.state.inventory:
            node = node_of(host)
            if spec := node.spec if node else _beside_the_fleet(host):
                kind = _Local if spec.address == LOCAL else _OpenSsh
                host.connector = kind(run.state, host, node.name if node else host.name, spec)

    # Otherwise gevent starts to listen only after the first child, whose end it may then miss.
    gevent.get_hub().loop.install_sigchld()
    internals.when_hosts_exist(run.state, replace_connectors)


def _beside_the_fleet(host: internals.Host) -> Host | None:
    """pyinfra's own connectors accept a new host key, and put the sudo password in a command."""
    if type(host.connector) is LocalConnector:
        return Host(address=LOCAL)
    wants_paramiko = host.data.get("ssh_paramiko_connect_kwargs") is not None
    if type(host.connector) is not SSHConnector or wants_paramiko:
        return None
    ssh = Ssh(config=host.data.get("ssh_config_file"))
    return Host.model_construct(address=host.name, ssh=ssh)


class _Connector(internals.BaseConnector):
    shell: Shell | None = None

    def __init__(self, state: Any, host: internals.Host, name: str, spec: Host) -> None:
        super().__init__(state, host)
        self.name, self.spec = name, spec

    def disconnect(self) -> None:
        if self.shell:
            if node_of(self.host):
                remote_of(self.host).release()
            self.shell.close()

    def run_shell_command(
        self, command: Any, print_output: bool = False, print_input: bool = False, **arguments: Any
    ) -> Any:
        seconds, stdin = arguments.pop("_timeout", None), arguments.pop("_stdin", None)
        stdin = command.stdin if isinstance(command, internals.CommandWithInput) else stdin
        good = arguments.pop("_success_exit_codes", None) or [0]
        sudo, wants_terminal = _sudo_of(arguments), arguments.pop("_get_pty", False)
        text = internals.unix_command(self.host, command, arguments)
        if print_input:
            internals.show_input(self.host, f"{'sudo ' if sudo else ''}{text}")
        script = text.get_raw_value()
        if wants_terminal:
            # A terminal from ssh would echo the password.
            script = f"SHELL=/bin/sh script -qec {shlex.quote(script)} /dev/null"
        with gevent.Timeout(seconds, TimeoutError), self._running(script, stdin, sudo) as started:
            output = internals.collect(self.host, started.output(), started.errors(), print_output)
        return started.status in good, output

    @contextmanager
    def _running(self, script: str, stdin: Any, sudo: Sudo | None = None) -> Iterator[Command]:
        """`stdin` is pyinfra's `_stdin`, or an iterator of bytes. The block reads the output."""
        assert self.shell
        is_stream = isinstance(stdin, Iterator) and not hasattr(stdin, "readlines")
        try:
            command = self.shell.start(
                script, None if is_stream else internals.stdin_bytes(stdin), sudo
            )
        except PermissionError as error:
            current_run().failures.setdefault(self.name, [str(error)])
            raise
        if self.shell.password:
            current_run().sudo_passwords[self.name] = self.shell.password
        try:
            if is_stream:
                command.send(stdin)
            yield command
        except BaseException:
            command.child.kill()
            raise
        self.shell.status_of(command)


class _Local(_Connector, LocalConnector):
    def connect(self) -> None:
        self.shell = Shell(self.name, self.spec)


class _OpenSsh(_Connector, SSHConnector):
    def connect(self) -> None:
        run, name = current_run(), self.name
        try:
            hostname = (route := self._route()).setting("hostname")
            self.shell = self._log_in(route, self.data["ssh_connect_retries"])
        except Unreachable as error:
            # Otherwise it is rebooting, and whoever waits for it expects this.
            if self.host not in self.state.activated_hosts:
                run.failures[name] = [str(error)]
            raise ConnectError(str(error)) from None
        self.shell.offered = run.sudo_passwords.get(name)
        run.hostnames[name] = hostname
        if route.is_direct:
            run.direct.add(name)

    def check_can_rsync(self) -> None:
        if not shutil.which("rsync"):
            raise NotImplementedError("this machine has no `rsync`")

    def rsync(
        self,
        src: str,
        dest: str,
        flags: Iterable[str],
        print_output: bool = False,
        print_input: bool = False,
        **arguments: Any,
    ) -> bool:
        """As pyinfra's own, which leaves its words to the shell, but on the shared login."""
        assert self.shell and self.shell.connection
        connection, sudo = self.shell.connection, _sudo_of(arguments)
        program = shlex.join(["sudo", "-n", *sudo.options, "rsync"]) if sudo else "rsync"
        words = "rsync", "--rsh", shlex.join(connection.argv), "--rsync-path", program
        command = f"{shlex.join(words)} {' '.join(flags)} {src} {connection.route.address}:{dest}"
        if print_input:
            internals.show_input(self.host, command)
        internals.run_here(self.host, command, print_output)
        return True

    def _put_file(self, filename_or_io: Any, remote_location: str) -> None:
        with internals.get_file_io(filename_or_io) as file:
            self._transfer(f"cat >{shlex.quote(remote_location)}", _chunks(file), None)

    def _get_file(self, remote_filename: str, filename_or_io: Any) -> None:
        with internals.get_file_io(filename_or_io, "wb") as file:
            self._transfer(f"cat <{shlex.quote(remote_filename)}", None, file)

    def _transfer(self, script: str, chunks: Iterator[bytes] | None, to: IO[bytes] | None) -> None:
        with self._running(script, chunks) as command:
            for line in command.output():
                if to:
                    to.write(line)
        if command.status:
            raise OSError(b"".join(command.errors()).decode(errors="replace").strip())

    def _log_in(self, route: Route, retries: int) -> Shell:
        # As warnings, which a verb shows even before it has changed anything.
        say = partial(say_of, self.host, level=logger.warning)
        log_in = partial(Shell, self.name, self.spec, route=route, say=say)
        for _ in range(retries):
            try:
                return log_in()
            except Unreachable:
                time.sleep(self.data["ssh_connect_retry_max_delay"])
        return log_in()

    def _route(self) -> Route:
        """pyinfra's own flags and data, such as --ssh-user, win over the fleet's files."""
        data, ssh = self.data, self.spec.ssh
        key = data["ssh_key"] if data["ssh_key"] != str(ssh.key and ssh.key.path) else None
        given = {
            "-i": key,
            "-oUserKnownHostsFile=": data["ssh_known_hosts_file"],
            "-oStrictHostKeyChecking=": self.host.data.get("ssh_strict_host_key_checking"),
            "-oForwardAgent=": data["ssh_forward_agent"] and "yes",
        }
        return Route(
            data["ssh_hostname"] or self.spec.address,
            ssh.model_copy(update={"user": data["ssh_user"], "port": data["ssh_port"]}),
            tuple(f"{option}{value}" for option, value in given.items() if value),
            data["ssh_password"] or "",
            data["ssh_key_password"] or "",
        )


def _sudo_of(arguments: dict[str, Any]) -> Sudo | None:
    """Take sudo out of pyinfra's arguments: it would put the password in a command line."""
    password, user = arguments.pop("_sudo_password", None), arguments.pop("_sudo_user", None)
    options = [flag for key, flag in _SUDO_FLAGS.items() if arguments.pop(key, False)]
    options += ["-u", user] if user else []
    return Sudo(tuple(options), password) if arguments.pop("_sudo", False) else None


def _chunks(file: IO[Any]) -> Iterator[bytes]:
    while chunk := file.read(2**20):
        yield chunk.encode() if isinstance(chunk, str) else chunk
