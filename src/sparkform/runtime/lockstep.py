"""Refuse a deploy whose hosts would not take a role together.

pyinfra matches operations across hosts by the lines that lead to them. A role that two hosts call
from different lines runs for one and then for the other, each blind to its group and its replicas.
"""

import inspect
from pathlib import Path

from sparkform.runtime.pyinfra_internals import current_host
from sparkform.runtime.run import Calls, current_run

_NOT_OWNERS = "sparkform.", "pyinfra", "gevent", "click"


def note_call(role: str) -> None:
    """Note the owner's lines from which the current host has come to a role."""
    frame, lines = inspect.currentframe(), []
    while frame:
        if not str(frame.f_globals.get("__name__")).startswith(_NOT_OWNERS):
            lines.append(f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}")
        frame = frame.f_back
    if not (run := current_run()).state.is_executing:
        run.calls.setdefault(role, {}).setdefault(current_host().name, []).append(tuple(lines))


def out_of_step(calls: Calls) -> str | None:
    """A host may leave a role out, or call it once more. It may not call it only elsewhere."""
    for role, by_host in calls.items():
        ways = {frozenset(own): host for host, own in sorted(by_host.items(), reverse=True)}
        for own, host in sorted(ways.items(), key=lambda way: way[1]):
            for theirs, other in ways.items():
                if own.isdisjoint(theirs):
                    here, there = _parting(min(own), min(theirs))
                    return (
                        f"{here}: {host} comes to the role {role} from this line, and {other} from "
                        f"{there}, so they would not change in step\n"
                        "  fix: call it from one line for all hosts, outside the `if`"
                    )
    return None


def _parting(own: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, str]:
    """Find the first lines that differ, from the outside in."""
    pairs = zip(reversed(own), reversed(theirs), strict=False)
    return next(((a, b) for a, b in pairs if a != b), (own[0], theirs[0]))
