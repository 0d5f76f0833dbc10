"""The state of each unit, with what is wrong and its cure. Pure."""

import re
import time
from dataclasses import replace
from typing import NamedTuple

from sparkform.agent.paths import GATEWAY_UNIT
from sparkform.agent.system import format_size
from sparkform.agent.systemd import STARTING
from sparkform.engines import likely_cause
from sparkform.fleet.node import Member
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.prestart import WAITS
from sparkform.resources.units.host.starts import LONGEST_DELAY, RESTING, Start, following
from sparkform.resources.units.records import Record, Version
from sparkform.resources.workloads.apps.desired import HostedApp
from sparkform.resources.workloads.apps.host.container import Overrun
from sparkform.resources.workloads.services.host.cache_use import CacheUse
from sparkform.resources.workloads.services.host.checkup import Condition
from sparkform.resources.workloads.services.host.drafting import Drafted
from sparkform.spec.problems import Invalid
from sparkform.verbs.status.diagnosis import APPLY
from sparkform.verbs.status.facts import Vitals

# A step that checks three drafted tokens costs about half as much again as a plain one.
LOW_ACCEPTANCE, _ENOUGH_DRAFTED = 0.2, 1000
# Conversations of two turns already have half.
LOW_CACHED, _ENOUGH_READ = 0.3, 10_000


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


def of_service(member: Member, units: UnitFacts, vitals: Vitals, found: Condition | None) -> State:
    unit, name, log = member.unit, member.label, vitals.logs[member.unit]
    logs = f"read `sparkform logs {member.name}`"
    if units.is_paused(member.name):
        return State("paused")
    was_displaced = found and found.word == "asleep" and units.running_revision(unit)
    if units.is_asleep(unit) or was_displaced:
        return _asleep(member, units, log)
    # One that was ended from outside logged nothing about it.
    cure = "" if re.search(r"status=\d+/(KILL|TERM)", log) else likely_cause(log, member.engine)
    if down := _if_down(unit, name, member.port, units, log, cure or logs, APPLY):
        return down
    if unit in units.hung or (found and found.word == "hung"):
        return _hung(unit, name, found.cause if found and found.word == "hung" else "")
    if found and found.word == "mute":
        return State("mute", Invalid(f"{name} runs and gives no answer: {found.cause}", logs))
    if found and found.word == "senseless":
        cure = "run `sparkform verify --deep`; if the model is meant to answer so, give it `expect`"
        return State("senseless", Invalid(f"{name} runs, but {found.cause}", cure))
    if vitals.gpu_processes is not None and vitals.pids[unit].isdisjoint(vitals.gpu_processes):
        cure = f"run `sudo systemctl restart {unit}`"
        return State("slow", Invalid(f"{name} holds no GPU memory, so it runs on the CPU", cure))
    return State(found.word if found and found.word != "absent" else "running")


def with_drafting(state: State, member: Member, found: Drafted) -> State:
    name, tune = member.name, f"run `sparkform tune {member.name}`, or remove its `draft`"
    fault = None
    if found.proposed == 0 and member.engine.uses_drafter(member.service):
        cure = f"read `sparkform logs {name}`, and check `draft` and `args`"
        fault = Invalid(f"{name} has a drafter, and drafts no token", cure)
    elif (found.proposed or 0) >= _ENOUGH_DRAFTED and (found.acceptance or 0) < LOW_ACCEPTANCE:
        kept = f"{name} keeps only {found.acceptance or 0:.0%} of the tokens that it drafts"
        fault = Invalid(f"{kept}, which probably costs speed", tune)
    return state._replace(fault=fault or state.fault, acceptance=found.acceptance)


def with_cache_use(state: State, member: Member, found: CacheUse) -> State:
    if not found.total:
        return state
    share, advice = found.cached / found.total, None
    if share < LOW_CACHED and found.total >= _ENOUGH_READ:
        cure = "raise its `slots` or `cache`" if "cache" in member.engine.keys else "raise `memory`"
        advice = (
            f"{member.name} had only {share:.0%} of its prompts cached. That is normal if they are "
            f"unrelated. If they are conversations, {cure}, and see that no client puts the time "
            "or another changing text at the start of its prompt"
        )
    return state._replace(cached=share, advice=advice)


def of_managed(version: Version, units: UnitFacts, log: str, lack: str | None) -> State:
    name, logs = version.service, f"read `sparkform logs {version.service}`"
    if version.is_paused(units.pauses):
        return State("paused")
    if down := _if_down(version.unit, name, version.port, units, log, logs, redeploy(version)):
        return down
    if version.unit in units.hung:
        return _hung(version.unit, name, "")
    if lack:
        return State("mute", Invalid(f"{name} runs, but has not {lack}", logs))
    return State("answering" if version.health else "running")


def of_app(app: HostedApp, units: UnitFacts, log: str, lack: str | None, overrun: Overrun) -> State:
    name, logs = app.name, f"read `sparkform logs {app.name}`"
    if units.is_paused(name):
        return State("paused")
    state = _if_down(app.unit, name, app.spec.port or 0, units, log, logs, APPLY)
    state = state or (_hung(app.unit, name, "") if app.unit in units.hung else None)
    state = state or (State("mute", Invalid(f"{name} runs, but {lack}", logs)) if lack else None)
    state = state or State("answering" if app.spec.health else "running")
    if overrun.limit != app.spec.memory:
        return state
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(overrun.time))
    cause = f"{name} took more than its `memory` of {format_size(overrun.limit)} at {when}"
    return state._replace(
        fault=Invalid(f"{cause}, and was ended", f"raise its `memory`, and {APPLY}")
    )


def of_gateway(port: int, units: UnitFacts, log: str, is_answering: bool) -> State:
    name, logs = "the gateway", "read `sparkform logs gateway`"
    if down := _if_down(GATEWAY_UNIT, name, port, units, log, logs, APPLY):
        return down
    return State("answering") if is_answering else _hung(GATEWAY_UNIT, name, "")


def redeploy(version: Version) -> str:
    deploy = version.declared_in
    return APPLY if deploy == "deploy.py" else f"run `pyinfra inventory.py {deploy}`"


def _asleep(member: Member, units: UnitFacts, log: str) -> State:
    """That is no fault, unless its last load failed or its next one would."""
    if units.state(member.unit)["SubState"] in STARTING:
        return State("loading")
    if lack := units.lacks.get(member.unit):
        return State("asleep", Invalid(f"{member.name} is asleep, and cannot load: {lack}", APPLY))
    if member.unit not in units.failed_to_wake:
        return State("asleep")
    ending, cure = _ending(log), likely_cause(log, member.engine)
    cause = f"{member.name} failed to load for a request{ending and f' ({ending})'}"
    return State("failed", Invalid(cause, cure or f"read `sparkform logs {member.name}`"))


def _hung(unit: str, name: str, cause: str) -> State:
    cure = f"the watch restarts it within two minutes; `sudo systemctl restart {unit}` does so now"
    return State("hung", Invalid(f"{name} is hung{cause and f': {cause}'}", cure))


def _if_down(
    unit: str, name: str, port: int, units: UnitFacts, log: str, logs: str, cure: str
) -> State | None:
    state, start = units.state(unit), units.starts.get(unit, Start())
    if units.is_failing(unit):
        seconds, ending = (
            _next_try(unit, units),
            units.lacks.get(unit) or start.cause or _ending(log),
        )
        when = f"{seconds} s" if seconds and seconds < 120 else f"{-(-(seconds or 0) // 60)} min"
        tries = f"its next try is within {when}" if seconds else "nothing will try it again"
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
    start = units.starts.get(unit, Start())
    if units.state(unit)["ActiveState"] == "failed":
        # The first release's units give up.
        return None
    if start.stage == RESTING:
        return max(round(start.rests_until - units.now), 1)
    has_answered = bool(units.records.get(unit, Record()).current)
    coming = following(start, replace(start, restarts=start.restarts + 1), has_answered, units.now)
    return LONGEST_DELAY + max(round(coming.rests_until - units.now), 0)


def _ending(log: str) -> str:
    signs = (
        r"the watch ends \S+ (.*)",
        r"Main process exited, (code=.*)",
        r"^sparkform: (?!wait)(.*)",
    )
    found = (re.findall(sign, log, re.MULTILINE) for sign in signs)
    return next((str(lines[-1]) for lines in found if lines), "")
