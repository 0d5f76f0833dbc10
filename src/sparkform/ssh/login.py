"""Log in with `ssh`: first asking nothing, so that hosts go in parallel, and then asking."""

import os
import shlex
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Lock, Timer
from typing import NamedTuple

from sparkform.ssh import diagnosis
from sparkform.ssh.command import BOOTSTRAP, PIPES, Command
from sparkform.ssh.prompts import has_terminal
from sparkform.ssh.route import Route, Unreachable, run_briefly

_CONNECT_SECONDS, _PROXY_SECONDS, _LOGIN_SECONDS, _SLOW_SECONDS = 10, 30, 60, 3
# From OpenSSH 9.8, a few logins that ask nothing and fail shut an address out for 15 to 21 s.
_PAUSES_IF_TURNED_AWAY = 6, 18
# Two hosts must not ask at once.
_TERMINAL = Lock()
# It stays at the terminal, and must outlast a Ctrl-C so that the run can release its host.
_THROUGH_INTERRUPTS = "sh", "-c", 'trap "" INT; exec "$@"', "sh"
_ASKPASS = """#!/bin/sh
case $1 in
*passphrase*) printf '%s\\n' "$SPARKFORM_PASSPHRASE" ;;
*assword*) printf '%s\\n' "$SPARKFORM_PASSWORD" ;;
*) exit 1 ;;
esac
"""


class Login(NamedTuple):
    # It echoes its input, and the login lasts until that is closed.
    echo: Command
    # With these, another `ssh` shares it.
    options: list[str]


def log_in(route: Route, folder: Path, say: Callable[[str], None]) -> Login:
    """A new host key is accepted only by a person, or where the owner's config says so."""

    def attempt(policy: str, *, asks: bool = False, borrows: bool = False) -> Login | str:
        socket = [] if borrows else ["-S", str(folder / "socket")]
        options = [f"-oControlMaster={'no' if borrows else 'yes'}", *socket]
        options += [f"-oStrictHostKeyChecking={policy}", *route.plain_options]
        start = _asking if asks else partial(_unasked, say=say)
        echo = start(route, options, folder)
        for seconds in _PAUSES_IF_TURNED_AWAY if route.is_direct else ():
            if isinstance(echo, str) and diagnosis.is_turned_away(echo):
                say(f"its sshd takes no login just now; trying again in {seconds} s")
                time.sleep(seconds)
                echo = start(route, options, folder)
        return echo if isinstance(echo, str) else Login(echo, socket)

    policy = route.policy
    found = attempt("yes" if policy == "ask" else policy)
    if isinstance(found, str) and diagnosis.needs_a_person(found):
        if _is_logged_in(route):
            found = attempt(policy, borrows=True)
        can_ask = has_terminal() or "SSH_ASKPASS" in os.environ
        if isinstance(found, str) and (can_ask or route.password or route.passphrase):
            found = attempt(policy, asks=True)
    if isinstance(found, str):
        raise Unreachable(diagnosis.explain(route, found))
    return found


def _is_logged_in(route: Route) -> bool:
    """The owner's own shared login may be the only way in, as after a one-time code."""
    check = "ssh", "-O", "check", *route.options, "--", route.address
    return bool(route.setting("controlpath")) and not run_briefly(*check).returncode


def _unasked(
    route: Route, options: list[str], folder: Path, say: Callable[[str], None]
) -> Command | str:
    seconds = _CONNECT_SECONDS if route.is_direct else _PROXY_SECONDS
    timeout = route.setting("connecttimeout") or seconds
    options = [*options, "-oBatchMode=yes", f"-oConnectTimeout={timeout}"]
    if route.setting("proxyjump"):
        # Of all options, only the config file is handed on to a jump host's own `ssh`.
        (folder / "config").write_bytes(route.config_after("BatchMode yes"))
        options += ["-F", str(folder / "config")]
    command = _start(["ssh", *options], route, start_new_session=True)

    def hint() -> None:
        """It may be waiting for a touch of a key, or for a visit to an address that it names."""
        for line in command.early_errors.strip().splitlines():
            say(line)

    timers = Timer(_SLOW_SECONDS, hint), Timer(_LOGIN_SECONDS, command.child.kill)
    try:
        for timer in timers:
            timer.daemon = True
            timer.start()
        return _outcome(command)
    finally:
        for timer in timers:
            timer.cancel()


def _asking(route: Route, options: list[str], folder: Path) -> Command | str:
    environment = dict(os.environ)
    if route.password or route.passphrase:
        (askpass := folder / "askpass").write_text(_ASKPASS)
        askpass.chmod(0o700)
        environment |= {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
        environment["SPARKFORM_PASSWORD"] = route.password
        environment["SPARKFORM_PASSPHRASE"] = route.passphrase
    with _TERMINAL:
        return _outcome(_start([*_THROUGH_INTERRUPTS, "ssh", *options], route, env=environment))


def _start(
    argv: list[str],
    route: Route,
    env: dict[str, str] | None = None,
    start_new_session: bool = False,
) -> Command:
    argv = [*argv, "--", route.address, shlex.join(BOOTSTRAP)]
    child = subprocess.Popen(argv, env=env, start_new_session=start_new_session, **PIPES)
    return Command(child, "cat", None, None)


def _outcome(command: Command) -> Command | str:
    try:
        return command if command.begins() else command.early_errors
    except BaseException:
        command.end()
        raise
