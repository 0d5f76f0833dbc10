"""The state of sparkform's services, jobs and guards, in one call of systemctl, which is slow."""

import re

from sparkform.facts.sections import Answers, Questions
from sparkform.facts.state import UnitState, ask_units, unit_states
from sparkform.onhost.jobs import UNIT_PREFIX
from sparkform.target.guards import GUARD_UNITS
from sparkform.target.node import Node

SERVICES = "sparkform-*.service", "sparkform.rpc.*.service", "sparkform.rank.*.service"


def questions(node: Node) -> Questions:
    """A pattern finds only loaded units, and a unit that is also named would be read twice."""
    patterns = [f"'{pattern}'" for pattern in (*SERVICES, f"{UNIT_PREFIX}*")]
    loaded = ask_units([*patterns, *sorted(set(GUARD_UNITS.values()))])
    declared, rest = " ".join(member.unit for member in node.members), ask_units(['"$@"'])
    # `ask_units` leaves what systemctl said in $out.
    return {
        "units": f"{loaded} || exit; echo -; set --; "
        f'for u in {declared}; do case $out in *"Id=$u"*) ;; *) set -- "$@" "$u"; esac; done; '
        f"[ $# = 0 ] || {{ {rest}; }}"
    }


def states(answers: Answers) -> dict[str, UnitState]:
    return unit_states(answers.text("units"))


def running_jobs(answers: Answers) -> list[str]:
    """None, on a host without systemd."""
    succeeded, text = answers.attempt("units")
    return [
        job[1]
        for unit, state in unit_states(text if succeeded else "").items()
        if (job := re.fullmatch(rf"{re.escape(UNIT_PREFIX)}(.+)\.service", unit))
        if state["ActiveState"] == "active"
    ]
