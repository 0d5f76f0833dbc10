"""Whatever `ssh HOST` logs in to, every verb logs in to."""

import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from sparkform.agent.network import request
from sparkform.lab import OWNER_PASSWORD
from sparkform.ssh.diagnosis import is_turned_away
from support.logins import PASSPHRASE, Logins
from support.rig import service, until

ASKED = "(yes/no/[fingerprint])? "


@pytest.fixture
def logins(rig):
    rig.env.pop("SSH_AUTH_SOCK", None)
    # Short, for the sockets in it.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        host, jump = rig.host("a"), rig.host("b")
        with Logins(Path(folder, "ssh"), host, jump, rig.lab.ssh_config) as logins:
            ssh = {"config": str(logins.write(f'IdentityFile "{logins.folder}/own key"'))}
            rig.defaults |= {"address": "spark", "ssh": ssh}
            rig.declare(a={})
            yield logins


@pytest.mark.long
def test_each_login_serves_every_verb(rig, logins, subtests):
    rig.serve(chat=service())
    rig.apply()
    for number, (name, login) in enumerate(logins.all().items()):
        with subtests.test(name):
            config = str(logins.write(login.config))
            options = {"replies": login.replies, **(login.env or {})}
            init = "init", "spark", "-F", config, "--folder", f"new{number}"
            assert "spark: no Spark" in rig.sparkform(*init, **options)
            assert "no changes" in rig.apply(**options)
            assert "Welcome" not in rig.sparkform("verify", **options)
            assert "spark-a | " in rig.sparkform("logs", "chat", **options)
            tunnel = rig.start("sparkform", "tunnel", "chat", "--port=0", **options)
            port = until(lambda: re.search(r"127.0.0.1:(\d+)/v1", rig.output()), 60, 0.1)
            assert request(int(port[1]), "/health")[0] == 200
            tunnel.send_signal(signal.SIGINT)
            assert tunnel.wait(10) == 0
    # No login outlives its verb.
    until(lambda: not logins.host.run("ss -Htn state established sport = :22").stdout, 10)


def test_new_host_keys_and_logins_that_need_a_person(rig, logins):
    rig.serve(chat=service())
    rig.apply()
    known, key = logins.folder / "known", f'IdentityFile "{logins.folder}/own key"'

    def run(verb, policy="", **options):
        """Give whether the host's key was recorded."""
        known.write_text("")
        logins.write(f"{key}\nUserKnownHostsFile {known}\n{policy}")
        output = rig.sparkform(*verb.split(), **options)
        assert not options.get("status") or "is not known yet; accept it once in" in output
        return bool(known.read_text())

    assert not run("plan", status=1)
    assert not run("logs chat", status=1)
    assert run("logs chat", replies={ASKED: "yes"}) and "SHA256:" in rig.terminal.shown
    assert run("verify", replies={ASKED: "yes"})
    assert run("verify", "StrictHostKeyChecking no")
    assert not run("plan", "StrictHostKeyChecking yes", status=1)
    assert run("plan", replies={ASKED: "yes"})

    known.write_text(f"{logins.host.address} {(logins.folder / 'ca.pub').read_text()}")
    logins.write(f"{key}\nUserKnownHostsFile {known}\nStrictHostKeyChecking no")
    assert "has changed, so nothing was sent" in rig.sparkform("plan", status=1, replies={})

    logins.write(f"IdentityFile {logins.folder}/locked")
    assert "locked, which has a passphrase, run `ssh-add`" in rig.sparkform("plan", status=1)

    config = logins.write(f"User owner\nControlPath {logins.folder}/shared")
    assert "asked for only in a terminal" in rig.sparkform("plan", status=1)
    given = f"--ssh-password={OWNER_PASSWORD}", "inventory.py", "deploy.py"
    rig.run("pyinfra", "-y", *given, typed=f"{OWNER_PASSWORD}\n")

    (askpass := logins.folder / "askpass").write_text(f"#!/bin/sh\necho {OWNER_PASSWORD}\n")
    askpass.chmod(0o700)
    env = rig.env | {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
    with subprocess.Popen(["ssh", "-F", config, "-MN", "spark"], env=env) as owners:
        try:
            until((logins.folder / "shared").exists)
            rig.sparkform("verify")
            assert owners.poll() is None
        finally:
            owners.terminate()


def test_rsync_rides_the_same_login(rig, logins):
    # rsync itself cannot bear a shell that prints.
    logins.host.run("apt-get update && apt-get install -y rsync; sed -i 1d ~nvidia/.bashrc")
    (rig.folder / "sent").write_text("by rsync")
    deploy = 'from pyinfra.operations import files\nfiles.rsync("sent", "/etc/sent", _sudo=True)\n'
    (rig.folder / "own.py").write_text(deploy)
    logins.write(f"IdentityFile {logins.folder}/locked")
    rig.run("pyinfra", "-y", "inventory.py", "own.py", replies={"': ": PASSPHRASE})
    assert logins.host.run("cat /etc/sent").stdout == "by rsync"
    assert rig.terminal.shown.count("passphrase") == 1


def test_a_login_outwaits_the_penalty_for_those_that_failed(rig, logins):
    config = logins.write(f"IdentityFile {logins.folder}/stranger0")
    refused = f"ssh -F {config} -oBatchMode=yes spark true"
    until(lambda: is_turned_away(subprocess.getoutput(refused)), 60, 0)
    logins.write(f'IdentityFile "{logins.folder}/own key"')
    assert "takes no login just now" in rig.apply()
