"""The state of sparkform's services, jobs and guards, in one call of systemctl, which is slow."""

import re

from sparkform.facts.sections import Answers, Questions
from sparkform.onhost.jobs import UNIT_PREFIX
from sparkform.target.guards import GUARD_UNITS
from sparkform.target.node import Node

UnitState = dict[str, str]
SERVICES = "sparkform-*.service", "sparkform.rpc.*.service", "sparkform.rank.*.service"
_SHOW = (
    "systemctl show --property="
    "Id,ActiveState,SubState,UnitFileState,InvocationID,MainPID,NeedDaemonReload,DropInPaths"
)


def questions(node: Node) -> Questions:
    """A pattern finds only loaded units, and a unit that is also named would be read twice."""
    patterns = " ".join(f"'{pattern}'" for pattern in (*SERVICES, f"{UNIT_PREFIX}*"))
    guards = " ".join(sorted(set(GUARD_UNITS.values())))
    declared = " ".join(member.unit for member in node.members)
    return {
        "units": f"loaded=$({_SHOW} {patterns} {guards}) || exit; set --; "
        f'for u in {declared}; do case $loaded in *"Id=$u"*) ;; *) set -- "$@" "$u"; esac; done; '
        f'rest=; [ $# = 0 ] || rest=$({_SHOW} "$@") || exit; '
        # Marks the end of each unit, since blank lines are dropped.
        """printf '%s\\n\\n' "$loaded" "$rest" | sed 's/^$/-/'"""
    }


def states(answers: Answers) -> dict[str, UnitState]:
    return _parse(answers.text("units"))


def running_jobs(answers: Answers) -> list[str]:
    """None, on a host without systemd."""
    succeeded, text = answers.attempt("units")
    return [
        job[1]
        for unit, state in _parse(text if succeeded else "").items()
        if (job := re.fullmatch(rf"{re.escape(UNIT_PREFIX)}(.+)\.service", unit))
        if state["ActiveState"] == "active"
    ]


def _parse(text: str) -> dict[str, UnitState]:
    blocks = (block.split("\n") for block in text.split("\n-\n") if "=" in block)
    found = [dict(line.split("=", 1) for line in block if "=" in line) for block in blocks]
    return {state["Id"]: state for state in found}
