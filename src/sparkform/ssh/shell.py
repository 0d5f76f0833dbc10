"""Run commands on a host, or on this machine, as the user or through sudo."""

import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from threading import Lock

from sparkform.agent import bundle
from sparkform.agent.protocol import Outcome, Query, R, result_of
from sparkform.spec import Host
from sparkform.spec.host import LOCAL
from sparkform.ssh.command import BOOTSTRAP, PIPES, Command, Sudo
from sparkform.ssh.connection import Connection
from sparkform.ssh.prompts import ask_password, has_terminal
from sparkform.ssh.route import Route

_TRIES_AT_A_TERMINAL = 3


class CommandFailed(OSError):
    pass


class NoPassword(PermissionError):
    """sudo wants one, and nobody can be asked."""


class Shell(AbstractContextManager["Shell"]):
    """Logged in, or else `Unreachable`."""

    def __init__(
        self,
        name: str,
        spec: Host,
        *,
        route: Route | None = None,
        say: Callable[[str], None] | None = None,
    ) -> None:
        self.name, self.spec = name, spec
        # One that sudo has taken, and one to try before any other.
        self.password: str | None = None
        self.offered: str | None = None
        self._refusal: PermissionError | None = None
        self._asking = Lock()
        self.connection: Connection | None = None
        if spec.address != LOCAL:
            say = say or (lambda text: print(f"{name}: {text}", file=sys.stderr))
            self.connection = Connection(route or Route(spec.address, spec.ssh), say)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.connection:
            self.connection.close()

    def start(self, script: str, stdin: bytes | None = b"", sudo: Sudo | None = None) -> Command:
        """Return once it has begun. `stdin` is its input, the one place for a secret."""
        with_password = sudo and replace(sudo, password=self.password)
        if (command := self._command(script, stdin, with_password)).begins():
            return command
        if not sudo or command.status is None or command.status == 127:
            raise self._failure_of(command)
        with self._asking:
            if with_password and with_password.password == self.password:
                self._find_password(sudo)
        command = self._command(script, stdin, replace(sudo, password=self.password))
        if not command.begins():
            raise self._failure_of(command)
        return command

    def status_of(self, command: Command) -> int:
        """Of one whose output has been read."""
        if command.status is None:
            raise self._failure_of(command)
        return command.status

    def run(self, argv: Sequence[str], text: str = "", *, as_root: bool = False) -> str:
        return "".join(self.lines(argv, text, as_root=as_root))

    def lines(self, argv: Sequence[str], text: str = "", *, as_root: bool = False) -> Iterator[str]:
        """Each line of output as it comes, and then `CommandFailed` if the command did."""
        try:
            command = self.start(shlex.join(argv), text.encode(), Sudo() if as_root else None)
            yield from (line.decode(errors="replace") for line in command.output())
            status = self.status_of(command)
        except ConnectionError as error:
            raise CommandFailed(f"{self.name}: {error}") from None
        if status:
            said = b"".join(command.errors()).decode(errors="replace").strip()[-500:]
            raise CommandFailed(f"{self.name}: `{argv[0]}` failed: {said}")

    def read(self, query: Query[R], *, as_root: bool = False) -> R:
        """Have the agent answer it. Nothing is installed."""
        output = self.run(*bundle.invocation(query), as_root=as_root)
        return self.result(query, bundle.read_reply(output))

    def result(self, query: Query[R], outcome: Outcome) -> R:
        if outcome.error is not None:
            raise CommandFailed(
                f"{self.name} could not be read: {outcome.error}\n{outcome.log}".strip()
            )
        return result_of(query.run, outcome)

    def _command(self, script: str, stdin: bytes | None, sudo: Sudo | None) -> Command:
        if connection := self.connection:
            child = connection.start("--", connection.route.address, shlex.join(BOOTSTRAP), **PIPES)
        else:
            child = subprocess.Popen(BOOTSTRAP, **PIPES)
        return Command(child, script, stdin, sudo)

    def _find_password(self, sudo: Sudo) -> None:
        """Each is tried by itself, since sudo would take a script's input for further tries."""
        if self._refusal:
            raise self._refusal
        secret = self.spec.ssh.sudo_password
        known = sudo.password or self.offered or (secret and secret.reveal())
        fix = "run this in a terminal, or set `ssh.sudo_password`"
        self._refusal = NoPassword(f"sudo wants a password; {fix}")
        for _ in range(_TRIES_AT_A_TERMINAL if has_terminal() and not known else 1):
            if not (password := known or ask_password(f"{self.name}: sudo password: ")):
                break
            if (trial := self._command("", b"", replace(sudo, password=password))).begins():
                self.password, self._refusal = password, None
                trial.end()
                return
            if trial.status is None:
                self._refusal = None
                raise self._failure_of(trial)
            self._refusal = PermissionError(
                f"sudo refused the password, or the user: {_last(trial)}"
            )
        raise self._refusal

    def _failure_of(self, command: Command) -> OSError:
        if command.status is not None:
            return PermissionError(f"sudo did not run the command: {_last(command)}")
        return ConnectionError(self.connection.loss if self.connection else "its shell was killed")


def print_error(host: str, error: OSError) -> None:
    """Some errors name their host already."""
    print(f"{host}: {str(error).removeprefix(f'{host}: ')}", file=sys.stderr)


def _last(command: Command) -> str:
    return command.early_errors.strip().rpartition("\n")[2]
