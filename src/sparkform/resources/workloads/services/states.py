"""The state of a service or a worker, with what is wrong and its cure. Pure."""

import re

from sparkform.agent.systemd import STARTING
from sparkform.engines import likely_cause
from sparkform.fleet.node import Member
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.load import Load
from sparkform.resources.workloads.services.host.checkup import Condition
from sparkform.resources.workloads.services.host.drafting import Drafted
from sparkform.resources.workloads.states import (
    APPLY,
    PAUSED,
    Look,
    State,
    ending_in,
    hung,
    if_down,
    read_logs,
)
from sparkform.spec.problems import Invalid

# A step that checks three drafted tokens costs about half as much again as a plain one.
LOW_ACCEPTANCE, _ENOUGH_DRAFTED = 0.2, 1000
# Conversations of two turns already have half.
LOW_CACHED, _ENOUGH_READ = 0.3, 10_000


def of_service(member: Member, look: Look, found: Condition | None) -> State:
    unit, name, units, log = member.unit, member.label, look.units, look.log
    word, cause = (found.word, found.cause) if found else ("absent", "")
    if units.is_paused(member.name):
        return State(PAUSED)
    # Another model's request may have displaced it since the units were read.
    if units.is_asleep(unit) or (word == "asleep" and units.running_revision(unit)):
        return _asleep(member, units, log)
    # One that was ended from outside logged nothing about it.
    cure = "" if re.search(r"status=\d+/(KILL|TERM)", log) else likely_cause(log, member.engine)
    if down := if_down(member, look, cure or ""):
        return down
    if unit in units.hung or word == "hung":
        return hung(member, cause if word == "hung" else "")
    if word == "mute":
        return State(word, Invalid(f"{name} runs and gives no answer: {cause}", read_logs(member)))
    if word == "senseless":
        cure = "run `sparkform verify --deep`; if the model is meant to answer so, give it `expect`"
        return State(word, Invalid(f"{name} runs, but {cause}", cure))
    if look.is_on_the_gpu is False:
        cure = f"run `sudo systemctl restart {unit}`"
        return State("slow", Invalid(f"{name} holds no GPU memory, so it runs on the CPU", cure))
    return State("running" if word == "absent" else word)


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


def with_cache_use(state: State, member: Member, found: Load) -> State:
    share, advice = found.cached_share, None
    if share is not None and share < LOW_CACHED and (found.prompt or 0) >= _ENOUGH_READ:
        cure = "raise its `slots` or `cache`" if "cache" in member.engine.keys else "raise `memory`"
        advice = (
            f"{member.name} had only {share:.0%} of its prompts cached. That is normal if they are "
            f"unrelated. If they are conversations, {cure}, and see that no client puts the time "
            "or another changing text at the start of its prompt"
        )
    return state._replace(cached=share, advice=advice)


def _asleep(member: Member, units: UnitFacts, log: str) -> State:
    """That is no fault, unless its last load failed or its next one would."""
    if units.state(member.unit)["SubState"] in STARTING:
        return State("loading")
    if lack := units.lacks.get(member.unit):
        return State("asleep", Invalid(f"{member.name} is asleep, and cannot load: {lack}", APPLY))
    if member.unit not in units.failed_to_wake:
        return State("asleep")
    ending, cure = ending_in(log), likely_cause(log, member.engine)
    cause = f"{member.name} failed to load for a request{ending and f' ({ending})'}"
    return State("failed", Invalid(cause, cure or read_logs(member)))
