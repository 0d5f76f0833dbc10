"""Say why a host could not be reached, from what `ssh` wrote to standard error."""

import re
import shlex
from pathlib import Path

from sparkform.ssh.route import Route, run_briefly

_CHANGED = re.compile(
    r"fingerprint for the (?P<kind>\S+) key sent by the remote host is\s+(?P<print>\S+)\.\s"
    r".*?Offending \S+ key in (?P<file>[^\r\n]+):\d+"
    r".*?[Hh]ost key for (?P<name>\S+) has changed",
    re.DOTALL,
)
_UNKNOWN = re.compile(r"No \S+ host key is known for (\S+)")
_DENIED = re.compile(r"(\S+)@(\S+): Permission denied \((.*)\)")
_UNVERIFIED = "Host key verification failed"
# As against a server's banner, which comes before them.
_CAUSE = re.compile(
    r"^(?:ssh: |channel \d|Received disconnect|Unable to negotiate|Connection |kex_|Bad ).*", re.M
)


def is_turned_away(said: str) -> bool:
    """Whether the server hung up before its greeting, as it does on too many logins."""
    return bool(re.search(r"(?m)^(kex_exchange_identification:|Connection closed by )", said))


def needs_a_person(said: str) -> bool:
    """Whether an answer to a prompt could get further."""
    is_key_unknown = _UNVERIFIED in said and not _CHANGED.search(said)
    return is_key_unknown or bool(_DENIED.search(said))


def explain(route: Route, said: str) -> str:
    """One line, so that no summary cuts off the fix."""
    login = shlex.join(["ssh", *route.options, route.address])
    if changed := _CHANGED.search(said):
        public = Path("/etc/ssh", f"ssh_host_{changed['kind'].lower()}_key.pub")
        forget = shlex.join(["ssh-keygen", "-R", changed["name"], "-f", changed["file"]])
        return (
            f"the SSH host key of {changed['name']} has changed, so nothing was sent to it. "
            "Reimaging does that, and so does another machine that answers in its place. "
            f"At the host's own keyboard, `ssh-keygen -lf {public}` must show {changed['print']}. "
            f"If it does, forget the old key with `{forget}`, and accept the new one in `{login}`"
        )
    if unknown := _UNKNOWN.search(said):
        return f"the SSH host key of {unknown[1]} is not known yet; accept it once in `{login}`"
    if _UNVERIFIED in said:
        return f"an SSH host key on the way to it was not accepted; look at it in `{login}`"
    if denied := _DENIED.search(said):
        return f"the SSH login was refused; {_way_in(route, *denied.groups())}"
    lines = [*_CAUSE.findall(said), *reversed(said.strip().splitlines()), "the login did not end"]
    return f"unreachable: {lines[0]}"


def _way_in(route: Route, user: str, host: str, methods: str) -> str:
    host = route.address if host == route.setting("hostname") else host
    ways = [f"check `ssh.user`, or install your key with `ssh-copy-id {user}@{host}`"]
    if locked := next(filter(_has_passphrase, route.settings.get("identityfile", ())), None):
        ways.insert(0, f"if the key is {locked}, which has a passphrase, run `ssh-add` on it")
    if "password" in methods or "keyboard-interactive" in methods:
        ways.append("a password is asked for only in a terminal")
    return "; ".join(ways)


def _has_passphrase(key: str) -> bool:
    path = Path(key).expanduser()
    show = "ssh-keygen", "-y", "-P", "", "-f", str(path)
    return path.is_file() and "passphrase" in run_briefly(*show).stderr
