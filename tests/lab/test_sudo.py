"""The sudo password: asked for in any language, used for all, and seen by nobody."""

import pytest

from sparkform.lab import OWNER_PASSWORD
from support import updates
from support.crowd import tiny_service

GERMAN = """
cp -r /usr/lib/locale/C.utf8 /usr/lib/locale/de_DE.utf8
sed -i '1i export LC_ALL=de_DE.UTF-8' ~owner/.bashrc
runuser -u owner -- env LC_ALL=de_DE.UTF-8 sudo -n true
"""
# Reads every process's arguments and variables that it may, until it is stopped.
ONLOOKER = """
import glob, time
seen = set()
while True:
    for path in glob.glob("/proc/[0-9]*/cmdline") + glob.glob("/proc/[0-9]*/environ"):
        try:
            text = open(path, "rb").read()
        except OSError:
            continue
        if text not in seen:
            seen.add(text)
            print(text, flush=True)
    time.sleep(0.005)
"""
OWNERS_DEPLOY = """
from io import StringIO
from pyinfra.operations import files, server
from sparkform.roles import converge

server.shell("cat >/etc/typed", _stdin="only this", _sudo=True)
server.shell("test -t 1 && id -un >/tmp/who", _sudo=True, _sudo_user="nvidia", _get_pty=True)
server.shell("pwd >/tmp/where", _sudo=True, _use_sudo_login=True)
files.put(StringIO("sent\\n"), "/etc/sent", _sudo=True)
files.get("/etc/shadow", "shadow", _sudo=True)
converge()
"""
OWNERS_CHECK = """
def test_root_reads(host):
    with host.sudo():
        assert host.file("/etc/shadow").contains("^owner:")
        with host.sudo("nvidia"):
            assert host.check_output("id -un") == "nvidia"
    assert host.check_output("[[ -d / ]] && id -un") == "owner"
"""


@pytest.fixture
def declare(rig):
    def declare(secret=None, **keys):
        ssh = {"config": str(rig.lab.ssh_config), "user": "owner", "sudo_password": secret}
        rig.declare(a={"ssh": ssh, "services": {"chat": tiny_service(rig, **keys)}})

    return declare


def test_it_serves_the_owners_operations_and_checks_and_is_never_seen(rig, declare):
    host = rig.host("a")
    host.put("/opt/onlooker.py", ONLOOKER)
    host.run("systemd-run -u onlooker --uid=nobody -p StandardOutput=file:/seen python3 /opt/onl*")
    (rig.folder / "checks").mkdir()
    (rig.folder / "checks/test_own.py").write_text(OWNERS_CHECK)
    (rig.folder / "deploy.py").write_text(OWNERS_DEPLOY)
    rig.env["SUDO"] = OWNER_PASSWORD
    declare({"env": "SUDO"})
    output = rig.apply("-vvv") + rig.sparkform("plan", status=3) + rig.sparkform("status")
    output += rig.sparkform("verify") + rig.sparkform("logs", "chat")
    seen = host.run("systemctl stop onlooker; cat /seen").stdout
    assert all(word in seen for word in ("sudo\\x00-H\\x00-kS", "Inspect", "InstallAgent"))
    assert OWNER_PASSWORD not in seen + output + host.run("journalctl").stdout
    found = host.run("cat /etc/typed /tmp/who /tmp/where /etc/sent").stdout.splitlines()
    assert found == ["only this", "nvidia", "/root", "sent"]
    assert (rig.folder / "shadow").read_text() == host.run("grep -v ^sparkform /etc/shadow").stdout


def test_it_is_asked_for_once_in_any_language(rig, declare):
    host = rig.host("a")
    assert "Passwort" in host.run(GERMAN, check=False).stderr
    declare(api_key={"env": "KEY"})
    output = rig.apply(status=1)
    assert "sudo wants a password; run this in a terminal" in output and "\x1b" not in output
    assert "sudo refused the password" in rig.apply(status=1, typed="wrong\n")
    rig.apply(typed=f"{OWNER_PASSWORD}\n", KEY="a-key")

    # The key is now on the host alone, where only root may read it.
    assert "chat was not asked: $KEY is unset here" in rig.sparkform("verify")
    updates.offer_cuda(host, "13.0")
    host.run("dpkg --install /srv/updates/*.deb")
    updates.offer_cuda(host, "13.1")
    (rig.folder / "checks").mkdir()
    (rig.folder / "checks/test_own.py").write_text(OWNERS_CHECK)
    output = rig.sparkform("ota", "-y", replies={"sudo password: ": OWNER_PASSWORD})
    assert "spark-a is up to date" in output and rig.terminal.shown.count("password") == 1
