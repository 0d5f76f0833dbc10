"""Run the real command, with a line to a fake host in the place of each SSH login."""

import os
import time
from contextlib import suppress
from importlib import import_module
from types import SimpleNamespace

from support import warm
from support.fake import wire

# The variable that names the folder of the hosts' doors.
DOORS = "FAKE_HOSTS"
run = warm.run


def prepare():
    warm.prepare()
    shell = import_module("sparkform.ssh.shell").Shell
    shell.__init__, shell.start, shell.close = _log_in, _start, _log_out
    rest = time.sleep
    time.sleep = lambda seconds: rest(seconds / 20)


def _log_in(shell, name, spec, **options):
    vars(shell).update(name=name, spec=spec, password=None, offered=None)
    shell.door = f"{os.environ[DOORS]}/{spec.address}.door"
    try:
        # As with sshd, the host sees the login end however this process does.
        shell.connection = wire.ask(shell.door, "log_in")
        shell.login = wire.reply(shell.connection)
    except OSError:
        unreachable = import_module("sparkform.ssh.route").Unreachable
        raise unreachable(f"unreachable: {spec.address} does not answer") from None


def _log_out(shell):
    with suppress(OSError):
        shell.connection.close()


def _start(shell, script, typed=b"", sudo=None):
    """Runs at once, unless its input is yet to be sent."""

    def send(chunks):
        order = {"script": script, "typed": b"".join(chunks).decode("latin-1")}
        found = wire.call(shell.door, "script", login=shell.login, is_root=bool(sudo), **order)
        command.status, lines[:] = found[0], found[1].encode().splitlines(keepends=True)

    lines = []
    command = SimpleNamespace(send=send, child=SimpleNamespace(kill=lambda: None))
    # A fake host's commands have one stream, which is also the errors of one that fails.
    command.output = lambda: iter(lines)
    command.errors = lambda: iter(lines if command.status else ())
    if typed is not None:
        send([typed])
    return command
