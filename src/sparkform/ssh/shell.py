"""Run commands on a host outside a deploy, through Fabric. None of them changes the host."""

import getpass
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import IO, NamedTuple

from paramiko import SSHException

from sparkform.agent import bundle
from sparkform.agent.protocol import Query, R, result_of
from sparkform.spec import Host
from sparkform.spec.host import LOCAL
from sparkform.ssh.clients import fabric_connection


class CommandFailed(OSError):
    pass


class Root(NamedTuple):
    """What goes before a command, and before its input, to run it as root."""

    words: tuple[str, ...] = ()
    typed: str = ""


class Shell(AbstractContextManager["Shell"]):
    def __init__(self, name: str, spec: Host) -> None:
        self.name, self.spec = name, spec
        self.connection = None if spec.address == LOCAL else fabric_connection(spec)
        self._children: list[subprocess.Popen[bytes]] = []

    def __exit__(self, *_: object) -> None:
        if self.connection:
            self.connection.close()
        for child in self._children:
            child.terminate()

    def run(self, argv: Sequence[str], text: str = "", *, as_root: bool = False) -> str:
        """`text` is its standard input, the one place for a secret."""
        return "".join(self.lines(argv, text, as_root=as_root))

    def read(self, query: Query[R], *, as_root: bool = False) -> R:
        """Have the agent answer it. Nothing is installed."""
        outcome = bundle.read_reply(self.run(*bundle.invocation(query), as_root=as_root))
        if outcome.error is not None:
            raise CommandFailed(
                f"{self.name} could not be read: {outcome.error}\n{outcome.log}".strip()
            )
        return result_of(query.run, outcome)

    def succeeds(self, argv: Sequence[str], text: str = "") -> bool:
        try:
            self.run(argv, text)
        except CommandFailed:
            return False
        return True

    def lines(self, argv: Sequence[str], text: str = "", *, as_root: bool = False) -> Iterator[str]:
        """Each line of output as it comes, and then `CommandFailed` if the command did."""
        root = self.root if as_root else Root()
        words, typed = [*root.words, *argv], (root.typed + text).encode()
        if self.connection:
            try:
                stdin, stdout, stderr = self.connection.client.exec_command(shlex.join(words))
            except (SSHException, EOFError) as error:
                raise CommandFailed(f"{self.name}: the connection was lost: {error}") from None
            yield from _exchange(stdin, typed, stdout.channel.makefile("rb"))
            status = stdout.channel.recv_exit_status()
        else:
            pipe = subprocess.PIPE
            child = subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe)
            self._children.append(child)
            assert child.stdin and child.stdout and child.stderr
            yield from _exchange(child.stdin, typed, child.stdout)
            status, stderr = child.wait(), child.stderr
        if status:
            said = stderr.read().decode(errors="replace").strip()[-500:]
            cause = "the connection was lost" if status == -1 else f"`{argv[0]}` failed: {said}"
            raise CommandFailed(f"{self.name}: {cause}")

    @cached_property
    def root(self) -> Root:
        """Asks for the sudo password if the host wants one and the fleet's files name none."""
        if self.run(["id", "-u"]).strip() == "0":
            return Root()
        if self.succeeds(["sudo", "-kn", "true"]):
            return Root(("sudo", "-n"))
        password = self.spec.ssh.sudo_password and self.spec.ssh.sudo_password.reveal()
        if not password and not sys.stdin.isatty():
            fix = "run this in a terminal, or set `ssh.sudo_password`"
            raise CommandFailed(f"{self.name}: sudo wants a password; {fix}")
        password = password or getpass.getpass(f"{self.name}: sudo password: ")
        # With -k sudo always reads the password, which so never reaches the command.
        root = Root(("sudo", "-kS", "--prompt="), f"{password}\n")
        if not self.succeeds([*root.words, "true"], root.typed):
            raise CommandFailed(f"{self.name}: sudo refused the password, or the user")
        return root


def _exchange(stdin: IO[bytes], typed: bytes, stdout: IO[bytes]) -> Iterator[str]:
    # A command that never started says why in its errors.
    with suppress(OSError), stdin:
        stdin.write(typed)
    return (line.decode(errors="replace") for line in stdout)
