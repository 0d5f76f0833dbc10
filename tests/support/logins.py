"""Ways in which owners log in, each as an SSH config that a real sshd accepts."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from sparkform.lab import OWNER_PASSWORD
from support.rig import until

PASSPHRASE = "a passphrase"
SERVER = """
TrustedUserCAKeys /etc/ssh/ca.pub
HostCertificate /etc/ssh/host-cert.pub
Banner /etc/debian_version
Match User owner
    PasswordAuthentication yes
    PubkeyAuthentication no
Match User nobody-asked
    PasswordAuthentication yes
    PermitEmptyPasswords yes
    PubkeyAuthentication no
Match User chatty
    MaxSessions 2
"""
USERS = r"""
apt-get update -qq && apt-get install -y tcsh
useradd -m -s /bin/bash -p '' nobody-asked
useradd -m -s /bin/tcsh chatty
echo 'nobody-asked,chatty ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/more
printf 'echo -n Welcome\necho Welcome >/dev/stderr\n' >~chatty/.cshrc
sed -i '1i echo Welcome; trap "echo Goodbye" EXIT' ~nvidia/.bashrc
"""


class Login(NamedTuple):
    config: str
    env: dict | None = None
    # By the ends of prompts. None if there is no terminal.
    replies: dict | None = None


class Logins(ExitStack):
    """Readies a host for them all. Its config names it `spark`."""

    def __init__(self, folder, host, jump, lab_config):
        super().__init__()
        self.folder, self.host, self.jump, self.lab_config = folder, host, jump, lab_config
        folder.mkdir()
        strangers = [self._key(f"stranger{number}") for number in range(7)]
        own, ca, signed = map(self._key, ("own key", "ca", "signed"))
        locked = self._key("locked", PASSPHRASE)
        public = [Path(f"{key}.pub").read_text() for key in (own, locked)]
        host.run("cat >>/etc/ssh/lab_authorized_keys", input="".join(public))
        (folder / "only.pub").write_text(public[0])
        (folder / "host.pub").write_text(host.run("cat /etc/ssh/ssh_host_ed25519_key.pub").stdout)
        _run("ssh-keygen", "-s", ca, "-I", "me", "-n", "nvidia", f"{signed}.pub")
        _run("ssh-keygen", "-s", ca, "-I", "spark", "-hn", host.address, folder / "host.pub")
        for name in ("ca.pub", "host-cert.pub"):
            host.put(f"/etc/ssh/{name}", (folder / name).read_text())
        (folder / "authority").write_text(f"@cert-authority * {(folder / 'ca.pub').read_text()}")
        host.put("/etc/ssh/sshd_config.d/more.conf", SERVER)
        host.run(f"set -e; {USERS} systemctl restart ssh")
        self.agent, self.crowded = self._agent("one", own), self._agent("eight", *strangers, own)

    def all(self):
        here, own = self.folder, f'IdentityFile "{self.folder}/own key"'
        (here / "included").write_text(f"{own}\n")
        password = {"assword: ": OWNER_PASSWORD}
        jump = f"Host jump\nHostName {self.jump.address}\nInclude {self.lab_config}"
        return {
            "the second of two keys": Login(f"IdentityFile {here}/stranger0\n{own}"),
            "IdentityAgent SSH_AUTH_SOCK": Login(
                "IdentityAgent SSH_AUTH_SOCK", {"SSH_AUTH_SOCK": self.agent}
            ),
            "IdentityAgent $VAR": Login("IdentityAgent $VAULT", {"VAULT": self.agent}),
            "one of an agent's eight keys": Login(
                f"IdentityAgent {self.crowded}\nIdentitiesOnly yes\nIdentityFile {here}/only.pub"
            ),
            "a passphrase": Login(f"IdentityFile {here}/locked", replies={"': ": PASSPHRASE}),
            "no authentication": Login("User nobody-asked"),
            "a file included twice, and Match": Login(
                f"Include {here}/included\nHost other\nInclude {here}/included\n"
                'Match exec "test -d /"\nUser nvidia\nMatch final all\nCompression yes'
            ),
            "a jump host": Login(f"ProxyJump jump\n{own}\n{jump}"),
            "certificates": Login(
                f"IdentityFile {here}/signed\nUserKnownHostsFile {here}/authority"
            ),
            "a password alone": Login("User owner", replies=password),
            "tcsh, and a config for a person": Login(
                f"User chatty\n{own}\nRemoteCommand top\nRequestTTY force\nLogLevel QUIET\n"
                f"ControlMaster auto\nControlPath {here}/%r\nControlPersist 1\n"
                "LocalForward /no/such/folder 127.0.0.1:1\nExitOnForwardFailure yes"
            ),
        }

    def write(self, text):
        known_hosts = self.lab_config.read_text().partition("UserKnownHostsFile")[2].split()[0]
        (path := self.folder / "config").write_text(
            f"Host spark\nHostName {self.host.address}\n{text}\n"
            f"Host *\nUser nvidia\nUserKnownHostsFile {known_hosts}\n"
            f"IdentityFile {self.folder}/absent\n"
        )
        return path

    def _key(self, name, passphrase=""):
        _run("ssh-keygen", "-t", "ed25519", "-N", passphrase, "-f", self.folder / name)
        return self.folder / name

    def _agent(self, name, *keys):
        socket = self.folder / name
        agent = subprocess.Popen(["ssh-agent", "-Da", socket], stdout=subprocess.DEVNULL)
        self.enter_context(agent)
        self.callback(agent.terminate)
        until(socket.exists, 10, 0.05)
        _run("ssh-add", *keys, env=os.environ | {"SSH_AUTH_SOCK": str(socket)})
        return str(socket)


def _run(*argv, **options):
    subprocess.run(argv, check=True, capture_output=True, **options)
