"""The states that any workload can be in, each with what is wrong and its cure."""

import math
import re
from dataclasses import replace
from typing import NamedTuple, Protocol

from sparkform.agent.protocol import Query, R
from sparkform.agent.systemd import STARTING
from sparkform.fleet.workload import Workload
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.load import Load
from sparkform.resources.units.host.prestart import WAITS
from sparkform.resources.units.host.starts import LONGEST_DELAY, RESTING, following
from sparkform.spec.problems import Invalid

APPLY = "run `sparkform apply`"
PAUSED, ASLEEP = "paused", "asleep"


class Read(Protocol):
    def __call__(self, query: Query[R], /) -> R: ...


class Look(NamedTuple):
    """What `status` has read for one workload, and how to ask its host more."""

    units: UnitFacts
    read: Read
    log: str = ""
    # None if the GPU was not asked.
    is_on_the_gpu: bool | None = None
    load: Load = Load()


class State(NamedTuple):
    # For a table.
    word: str
    fault: Invalid | None = None
    # Of one that has died: the most seconds until it is tried again.
    next_try: int | None = None
    # The share of drafted tokens that it has kept.
    acceptance: float | None = None
    # The share of its prompts' tokens that it had cached; and a cure for what may be no fault.
    cached: float | None = None
    advice: str | None = None


def read_logs(workload: Workload) -> str:
    return f"read `sparkform logs {workload.name}`"


def hung(workload: Workload, cause: str = "") -> State:
    unit, name = workload.unit, workload.label
    cure = f"the host restarts it within two minutes; `sudo systemctl restart {unit}` does so now"
    return State("hung", Invalid(f"{name} is hung{cause and f': {cause}'}", cure))


def activity(workload: Workload, units: UnitFacts) -> str:
    unit, state = workload.unit, units.state(workload.unit)
    if state["ActiveState"] == "active":
        return "hung" if unit in units.hung else "running"
    if units.is_failing(unit):
        return "failed"
    if state["SubState"] in STARTING:
        return "waiting" if units.start(unit).stage in WAITS else "loading"
    if not workload.is_enabled:
        return "parked"
    if units.is_paused(workload.name) and not workload.is_essential:
        return PAUSED
    if units.is_asleep(unit):
        return "failed" if unit in units.failed_to_wake else ASLEEP
    return "stopped" if unit in units.files else "absent"


def if_down(workload: Workload, look: Look, advice: str = "", cure: str = APPLY) -> State | None:
    """`advice` is for one that has died, where its log shows why."""
    unit, name, port, units = workload.unit, workload.label, workload.port, look.units
    state, start = units.state(unit), units.start(unit)
    if units.is_failing(unit):
        seconds, logs = _next_try(unit, units), advice or read_logs(workload)
        ending = units.lacks.get(unit) or start.cause or ending_in(look.log)
        tries = "nothing will try it again"
        if seconds:
            when = f"{seconds} s" if seconds < 120 else f"{math.ceil(seconds / 60)} min"
            tries = f"its next try is within {when}"
        cause = f"{name} has died{ending and f' ({ending})'}; {tries}"
        return State("failed", Invalid(cause, f"{logs}; then {cure}, which tries at once"), seconds)
    if state["SubState"] in STARTING:
        if awaited := WAITS.get(start.stage):
            cause = f"{name} is waiting for {awaited}{start.cause and f': {start.cause}'}"
            return State("waiting", Invalid(cause, "it starts by itself once that is there"))
        return State("loading", Invalid(f"{name} refuses requests while it loads", "give it time"))
    if state["ActiveState"] != "active":
        word = "stopped" if unit in units.files else "absent"
        effect = f", so nothing listens on port {port}" if port else ""
        return State(word, Invalid(f"{name} is {word}{effect}", cure))
    return None


def _next_try(unit: str, units: UnitFacts) -> int | None:
    start = units.start(unit)
    if units.state(unit)["ActiveState"] == "failed":
        # The first release's units give up.
        return None
    if start.stage == RESTING:
        return max(round(start.rests_until - units.now), 1)
    has_answered = bool(units.record(unit).current)
    coming = following(start, replace(start, restarts=start.restarts + 1), has_answered, units.now)
    return LONGEST_DELAY + max(round(coming.rests_until - units.now), 0)


def ending_in(log: str) -> str:
    signs = (
        r"the watchdog ends \S+ (.*)",
        r"Main process exited, (code=.*)",
        r"^sparkform: (?!wait)(.*)",
    )
    found = (re.findall(sign, log, re.MULTILINE) for sign in signs)
    return next((str(lines[-1]) for lines in found if lines), "")
