"""What `ssh` is told about a host, and what its config adds."""

import os
import pwd
import subprocess
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sparkform.spec import Ssh

# `ssh -G` spells yes and no another way. With `no`, a changed key would pass.
_POLICIES = {"true": "yes", "false": "accept-new"}
# What a config may set for a person's own sessions, and would break a command. An older `ssh`
# knows only some of them, so each is given only where the config differs.
_PLAIN = {
    "remotecommand": "none",
    "sessiontype": "default",
    "stdinnull": "no",
    "forkafterauthentication": "no",
    "permitlocalcommand": "no",
    "controlpersist": "no",
}


class Unreachable(OSError):
    """Its message has the cause and the fix."""


@dataclass(frozen=True)
class Route:
    address: str
    ssh: Ssh
    # From pyinfra's own flags and data.
    further_options: tuple[str, ...] = ()
    password: str = field(default="", repr=False)
    passphrase: str = field(default="", repr=False)

    @property
    def options(self) -> list[str]:
        ssh = self.ssh
        given = {"-F": ssh.config and ssh.config.path, "-l": ssh.user, "-p": ssh.port}
        given["-i"] = ssh.key and ssh.key.path
        words = (str(word) for flag, value in given.items() if value for word in (flag, value))
        return [*words, *self.further_options]

    @property
    def plain_options(self) -> list[str]:
        """For a command with no terminal, and none of the config's forwarded ports."""
        changed = (key for key, value in _PLAIN.items() if self.setting(key) not in ("", value))
        fixed = "-T", "-x", "-oClearAllForwardings=yes", "-oLogLevel=INFO"
        return [*fixed, *(f"-o{key}={_PLAIN[key]}" for key in changed), *self.options]

    @cached_property
    def settings(self) -> dict[str, list[str]]:
        done = run_briefly("ssh", "-G", *self.options, "--", self.address)
        if done.returncode:
            raise Unreachable(f"ssh cannot use its config: {' '.join(done.stderr.split())}")
        settings: dict[str, list[str]] = {}
        for key, _, value in (line.partition(" ") for line in done.stdout.splitlines()):
            settings.setdefault(key, []).append(value)
        return settings

    def setting(self, key: str) -> str:
        value = self.settings.get(key, [""])[0]
        return "" if value == "none" and key != "sessiontype" else value

    @property
    def is_direct(self) -> bool:
        return not (self.setting("proxyjump") or self.setting("proxycommand"))

    @property
    def policy(self) -> str:
        """What to do about a host key that is not known: yes (refuse), ask or accept-new."""
        policy = self.setting("stricthostkeychecking")
        return _POLICIES.get(policy, policy)

    def config_after(self, first: str) -> bytes:
        """The config in effect, after a setting that wins over it."""
        own = Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh/config")
        path = self.ssh.config.path if self.ssh.config else own
        system = "" if self.ssh.config else "Include /etc/ssh/ssh_config"
        text = path.read_bytes() if path.is_file() else b""
        return b"\n".join((first.encode(), text, f"Match all\n{system}\n".encode()))


def run_briefly(*argv: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, errors="surrogateescape"
        )
    except FileNotFoundError:
        raise Unreachable(f"this machine has no `{argv[0]}`; install OpenSSH") from None
