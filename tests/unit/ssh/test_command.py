"""The bootstrap runs here, behind a login shell's noise and a stand-in for sudo."""

import os
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkform.ssh.command import BOOTSTRAP, PIPES, Command, Sudo

# As the real one: -n fails where a password is due, and -S reads one line only then.
SUDO = """#!/bin/sh
if [ "$DUE" ]; then
    [ "$2" = -kS ] && read -r line && [ "$line" = "$DUE" ] || { echo Passwort nötig >&2; exit 1; }
fi
while [ "$1" != sh ]; do shift; done
exec "$@"
"""


def start(script, typed=b"", sudo=None, **env):
    login = f"printf Hi; printf Hi >&2; {shlex.join(BOOTSTRAP)}; echo Bye; echo Bye >&2"
    child = subprocess.Popen(["sh", "-c", login], env=os.environ | env, **PIPES)
    return Command(child, script, typed, sudo)


def outcome(command):
    assert command.begins()
    return b"".join(command.output()), b"".join(command.errors()), command.status


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")), st.binary())
def test_any_text_and_any_input_arrive_unchanged(text, typed):
    script = f"printf %s {shlex.quote(text)} >&2; cat; exit 255"
    assert outcome(start(script, typed)) == (typed, text.encode(), 255)


@pytest.mark.parametrize("script", ["echo a # a comment", "exec echo a", "cat <<E\na\nE"])
def test_a_script_may_end_in_any_way(script):
    assert outcome(start(script)) == (b"a\n", b"", 0)


def test_a_script_that_cannot_be_read_fails_as_itself():
    _, errors, status = outcome(start("echo 'unclosed"))
    assert status == 2 and errors


def test_large_input_and_output_do_not_wait_for_each_other():
    data = b"line\n" * 200_000
    assert outcome(start("tee /dev/stderr", data)) == (data, data, 0)


def test_a_lost_host_leaves_no_status():
    assert outcome(start("kill -9 $$"))[2] is None


@pytest.mark.parametrize(
    ("due", "password", "begins"),
    [("", None, True), ("p w", None, False), ("p w", "p w", True), ("", "p w", True)],
)
def test_the_password_reaches_sudo_alone(tmp_path, due, password, begins):
    (tmp_path / "sudo").write_text(SUDO)
    (tmp_path / "sudo").chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    command = start("cat", b"input", Sudo(password=password), DUE=due, PATH=path)
    if begins:
        assert outcome(command) == (b"input", b"", 0)
    else:
        assert not command.begins() and command.status == 1
        assert "Passwort" in command.early_errors
