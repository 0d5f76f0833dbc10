"""testinfra's way to a host: through a `Shell`, so that `host.sudo()` has the password."""

from typing import Any

from testinfra.backend.base import BaseBackend, CommandResult
from testinfra.host import Host

from sparkform.ssh.command import Sudo
from sparkform.ssh.shell import Shell


def testinfra_host(shell: Shell) -> Host:
    host = Host(backend := _Backend(shell))
    backend.set_host(host)
    return host


class _Elevated(str):
    """The text of a sudo command, which also knows its parts."""

    script: str
    sudo: Sudo


class _Backend(BaseBackend):  # type: ignore[misc]
    NAME = "ssh"

    def __init__(self, shell: Shell) -> None:
        super().__init__(shell.spec.address if shell.connection else "local")
        self.shell = shell

    def get_sudo_command(self, command: str, sudo_user: str | None) -> str:
        text = _Elevated(super().get_sudo_command(command, sudo_user))
        text.script, text.sudo = command, Sudo(("-u", sudo_user) if sudo_user else ())
        return text

    def run(self, command: str, *args: str, **_: Any) -> CommandResult:
        text = self.get_command(command, *args)
        script, sudo = (text.script, text.sudo) if isinstance(text, _Elevated) else (text, None)
        started = self.shell.start(script, sudo=sudo)
        output, errors = b"".join(started.output()), b"".join(started.errors())
        return self.result(self.shell.status_of(started), text.encode(), output, errors)
