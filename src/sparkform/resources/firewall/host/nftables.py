"""Install and remove sparkform's own tables. What one refuses, no other table can let in."""

import pwd
from collections.abc import Mapping, Sequence
from pathlib import Path

from sparkform.agent.paths import RUNTIME
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import read_note
from sparkform.agent.system import exclusively, run, write_note

# The rules at each hook.
Chains = Mapping[str, Sequence[str]]
FIRST_PACKET = "tcp flags & (syn | ack) == syn"
REFUSE = "reject with tcp reset"
_NOTES, _LOCK = RUNTIME / "filters", RUNTIME / "filters.lock"


class _Installed(Data):
    text: str = ""


def install(name: str, chains: Chains) -> None:
    """Replace the table of that name in one step."""
    new = _Installed(table(name, chains))
    with exclusively(_LOCK):
        if read_note(_Installed, _note(name)) != new or name not in _listed():
            run("nft", f"table inet {name}\ndelete table inet {name}\n{new.text}")
            write_note(_note(name), encode(new))


def remove(name: str) -> None:
    with exclusively(_LOCK):
        _note(name).unlink(missing_ok=True)
        run("nft", "delete", "table", "inet", name, check=False)


def installed() -> list[str]:
    return [note.stem for note in _NOTES.glob("*.json")]


def restore() -> None:
    """Install again those that have gone, since a reload of the owner's firewall may flush them."""
    with exclusively(_LOCK):
        for name in set(installed()) - _listed():
            run("nft", read_note(_Installed, _note(name)).text)


def table(name: str, chains: Chains) -> str:
    lines = [f"table inet {name} {{"]
    for hook, rules in chains.items():
        if rules:
            lines += [f"chain {hook} {{", f"type filter hook {hook} priority filter - 10"]
            lines += [*rules, "}"]
    return "\n".join([*lines, "}", ""])


def any_of(values: Sequence[object]) -> str:
    return f"{{ {', '.join(map(str, values))} }}"


def user_ids(*names: str) -> list[int]:
    """Root's, and those of the named users that the host has."""
    return [0, *(user.pw_uid for user in pwd.getpwall() if user.pw_name in names)]


def _listed() -> set[str]:
    return set(run("nft", "list", "tables", "inet").stdout.split())


def _note(name: str) -> Path:
    return _NOTES / f"{name}.json"
