"""Drive a host's switch. Hosts whose units belong together go through its stages in step."""

from dataclasses import dataclass, field
from functools import partial

from sparkform.agent.jobs import unit_of
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.lifecycle import ResumeUnits
from sparkform.resources.units.host.switch import JOB, STAGES, Switch, UnitOutcome, Verdict
from sparkform.resources.units.plan import UnitPlan, query
from sparkform.runtime import jobs
from sparkform.runtime.operation import Change, Changes, Result, carry_out, operation
from sparkform.runtime.remote import Remote, explained, here
from sparkform.runtime.run import Refusal


@dataclass
class Switching:
    """One host's part in a switch."""

    plan: UnitPlan
    # Held back until the last operation, since pyinfra runs nothing more on a failed host.
    problems: list[str] = field(default_factory=list)
    # What follows if all goes well.
    afterwards: list[Step] = field(default_factory=list)
    job: Switch | None = None
    # The groups for which its job is waiting on the controller, and those that it saw fail.
    waiting: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)


def read_units(node: Node, remote: Remote) -> UnitFacts:
    """Read them once any earlier run's switch has ended."""
    found = remote.read(query(node))
    if found.state(unit_of(JOB))["ActiveState"] == "active" and remote.run.state.is_executing:
        jobs.outwait(remote, JOB)
        return remote.read(query(node))
    return found


def begin_switch(switching: Switching) -> Changes[None]:
    """Switch the units that stand alone, and take those of groups to the first stage."""
    remote, plan = here(), switching.plan
    shown = plan.diffs if remote.run.state.config.DIFF else plan.edited
    yield from carry_out(Plan(notes=[plan.diffs[unit] for unit in shown], warnings=plan.warnings))

    def begin(job: Switch) -> None:
        groups = {version.group_name for version in job.start if version.group}
        switching.job, switching.waiting = job, groups
        _advance(switching, None, STAGES[0])
        if not groups and switching.problems:
            raise Refusal("\n".join(switching.problems))

    if (step := plan.step(remote.run.id)) and isinstance(step.request, Switch):
        yield Change(partial(begin, step.request), *step.lines, down=step.down)


@operation
def group_stage(node: Node, switches: Result[Switching], stage: str) -> Changes[None]:
    """Let this host's members of groups go through `stage`."""

    def failed_groups() -> list[str]:
        return sorted({group for other in switches.by_host.values() for group in other.failed})

    # Taken once, so that every host acts on the same verdict.
    verdict = Verdict(stage, here().run.once("verdict", failed_groups))
    if switches.own.waiting:
        following = next(iter(STAGES[STAGES.index(stage) + 1 :]), None)
        yield Change(partial(_advance, switches.own, verdict, following))


@operation
def finish_switch(node: Node, switches: Result[Switching]) -> Changes[None]:
    """Remove workers whose heads now do without them, and give the host its verdict."""
    remote, own = here(), switches.own

    def is_done_with(head: str) -> bool:
        theirs = switches.by_host.get(head)
        has_switched = head in remote.run.hosts() and not (theirs and theirs.problems)
        return has_switched or head not in node.fleet.hosts

    gone = [unit for unit, worker in own.plan.retiring.items() if is_done_with(worker.group[0])]
    needed = [unit for unit in own.plan.retiring if unit not in gone]
    yield from begin_switch(Switching(UnitPlan(own.plan.found, 0, remove=gone)))
    problems = own.problems + [f"{unit} stays until its head has switched" for unit in needed]

    def fail() -> None:
        if needed:
            remote.call(ResumeUnits(needed))
        raise Refusal("\n".join(problems))

    if problems and not remote.run.state.is_executing:
        raise Refusal("\n".join(problems))
    yield from [Change(fail)] if problems else carry_out(Plan(own.afterwards))


def _advance(switching: Switching, verdict: Verdict | None, stage: str | None) -> None:
    """Start the job, or give it a verdict, and follow it to `stage` or to its end."""
    remote, job = here(), switching.job
    assert job
    try:
        remote.call(verdict) if verdict else jobs.start(remote, job)
        status = jobs.reach(remote, job, stage)
    except Refusal:
        switching.failed |= switching.waiting
        raise
    switching.failed.update(status.failed)
    if status.error:
        switching.failed |= switching.waiting
        switching.problems.append(f"the switch broke off: {explained(status)}")
    elif status.ended:
        for unit, outcome in remote.result(job.run, status).items():
            switching.problems.append(_describe(switching.plan.labels.get(unit, unit), outcome))
    if status.ended:
        switching.waiting = set()


def _describe(name: str, outcome: UnitOutcome) -> str:
    text = f"{name}: {explained(outcome)}" if outcome.error else f"{name} stays for now"
    if outcome.not_restored:
        return f"{text}\n  its last healthy version did not come back: {outcome.not_restored}"
    return f"{text}\n  its last healthy version is answering again" if outcome.restored else text
