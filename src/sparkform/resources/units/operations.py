"""Drive a host's switch. Hosts whose units belong together go through its stages in step."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from sparkform.agent.jobs import unit_of
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.changeover import UnitOutcome
from sparkform.resources.units.host.recovery import JOB
from sparkform.resources.units.host.starts import OUTDATED, Outdate
from sparkform.resources.units.host.switch import STAGES, Switch, Verdict
from sparkform.resources.units.plan import Retiring, UnitPlan, query
from sparkform.resources.units.turns import Turn, most_turns, turns_of
from sparkform.runtime import jobs
from sparkform.runtime.fleet_facts import read_hosts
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
    # The units that its job could not make sound.
    unsound: set[str] = field(default_factory=set)
    turn: Turn = field(default_factory=Turn)

    def answers(self, unit: str) -> bool:
        """Whether a unit that the host should have now serves, and makes sense."""
        found, wanted = self.plan.found, self.plan.wanted.get(unit)
        if unit in self.unsound or not wanted or wanted.is_paused(found.pauses):
            return False
        if unit in self.plan.start:
            return not self.waiting
        record, is_there = found.records.get(unit), found.running_revision(unit)
        return bool(record and not record.doubt and (is_there or found.is_asleep(unit)))

    def break_off(self) -> None:
        self.failed |= self.waiting
        self.unsound.update(self.plan.start)


def read_units(node: Node, remote: Remote) -> UnitFacts:
    """Read them once any earlier run's switch has ended."""
    found = remote.read(query(node))
    if found.state(unit_of(JOB))["ActiveState"] == "active" and remote.run.state.is_executing:
        jobs.outwait(remote, JOB)
        return remote.read(query(node))
    return found


def turns_in(node: Node) -> range:
    nodes = map(node.peer, node.fleet.hosts)
    return range(here().run.once("most turns", partial(most_turns, nodes)))


def turn_of(node: Node, plan: Callable[[Node, Remote], UnitPlan]) -> Turn:
    """`plan` is called once for each host, and only in a fleet that has replicas."""

    def order() -> dict[str, Turn]:
        most = most_turns(map(node.peer, node.fleet.hosts))
        hosts = node.fleet.hosts if most > 1 else ()
        return turns_of(read_hosts(node, hosts, plan, strict=False), most)

    return here().run.once("turns", order).get(node.name, Turn())


def begin_switch(switching: Switching) -> Changes[None]:
    """Switch the units that stand alone, and take those of groups to the first stage."""
    remote, plan = here(), switching.plan
    shown = plan.diffs if remote.run.state.config.DIFF else plan.edited
    notes = [plan.diffs[unit] for unit in shown]
    for unit, why in plan.deferred.items():
        is_resumed = plan.wanted[unit].is_paused(plan.found.owners_pauses)
        when = "once it is resumed" if is_resumed else "at the first `apply` after the job"
        notes.append(f"{plan.labels[unit]} changes {when}: {why}")
    yield from carry_out(Plan(notes=notes, warnings=plan.warnings, unset=plan.unset))

    def begin(job: Switch) -> None:
        groups = {version.group_name for version in job.orders.start if version.group}
        switching.job, switching.waiting = job, groups
        running = {unit: plan.found.running_revision(unit) or "" for unit in plan.start}
        if old := {u: r.removeprefix(OUTDATED) for u, r in running.items() if OUTDATED in r}:
            remote.call(Outdate(old))
        _advance(switching, None, STAGES[0])
        if not groups and switching.problems:
            raise Refusal("\n".join(switching.problems))

    if (step := plan.step(remote.run.id)) and isinstance(step.request, Switch):
        starting = step.request.orders.start
        covered = (one.service for one in starting if one.called in switching.turn.covered)
        remote.run.report(remote.name).covered += covered
        yield Change.of(step, partial(begin, step.request))


@operation
def take_turn(node: Node, switches: Result[Switching], number: int) -> Changes[None]:
    """Begin a switch that had to wait for a replica's, unless that one failed."""
    own, run = switches.own, here().run

    def failures() -> dict[str, str]:
        return {
            other.plan.wanted[unit].called: host
            for host, other in switches.by_host.items()
            if other.turn.number < number and (other.problems or host not in run.hosts())
            for unit in other.unsound.intersection(other.plan.start)
        }

    if own.turn.number != number:
        return
    failed = run.once("failures", failures)
    if halted := sorted(own.turn.aliases.intersection(failed)):
        own.unsound.update(own.plan.start)
        own.problems.append(
            f"it was left as it is, since {halted[0]} failed on {failed[halted[0]]}"
        )
    else:
        yield from begin_switch(own)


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
    """Remove the units that other hosts now do without, and give the host its verdict."""
    remote, own = here(), switches.own
    found, retiring = own.plan.found, own.plan.retiring

    def awaited(one: Retiring) -> str | None:
        if one.version.is_worker and (head := one.version.group[0]) in node.fleet.hosts:
            theirs = switches.by_host.get(head)
            if head not in remote.run.hosts() or (theirs and theirs.problems):
                return "its head has switched"
        others = {h: switches.by_host.get(h) for h in one.successors if h in remote.run.hosts()}
        if any(theirs and theirs.answers(one.successors[h]) for h, theirs in others.items()):
            return None
        hosts = " or ".join(one.successors)
        return f"it answers on {hosts}" if hosts else None

    needed = {unit: until for unit, one in retiring.items() if (until := awaited(one))}
    last = UnitPlan(found, own.plan.capacity)
    for unit in retiring.keys() - needed.keys():
        (last.park if retiring[unit].is_parked else last.remove).append(unit)
    problems = own.problems + [f"{unit} stays until {until}" for unit, until in needed.items()]
    if problems and not remote.run.state.is_executing:
        raise Refusal("\n".join(problems))
    # One that stays may have made room for a unit that is new here, which must then give it back.
    last.resume = [unit for unit in needed if own.job and found.running_revision(unit)]
    last.yielding = [unit for unit in own.plan.start if last.resume and unit not in found.files]
    moved = [one.version.service for one in retiring.values()]
    for change in begin_switch(Switching(last, problems)):
        change.gone = [name for name in change.gone if name not in moved]
        yield change

    def fail() -> None:
        raise Refusal("\n".join(problems))

    yield from [Change(fail)] if problems else carry_out(Plan(own.afterwards))


def _advance(switching: Switching, verdict: Verdict | None, stage: str | None) -> None:
    """Start the job, or give it a verdict, and follow it to `stage` or to its end."""
    remote, job = here(), switching.job
    assert job
    try:
        if verdict:
            remote.call(verdict)
        else:
            jobs.start(remote, job)
        status = jobs.reach(remote, job, stage)
    except Refusal:
        switching.break_off()
        raise
    switching.failed.update(status.failed)
    if status.error:
        switching.break_off()
        switching.problems.append(f"the change broke off: {explained(status)}")
    elif status.ended:
        for unit, outcome in remote.result(job.run, status).items():
            name = switching.plan.labels.get(unit, unit)
            for folder in outcome.set_aside:
                remote.warn(set_aside_line(folder))
            if not outcome.is_as_asked:
                switching.unsound.add(unit)
                drop_ins = switching.plan.drop_ins(unit) if outcome.error else []
                notes = (f"  {path} changes its unit, and may be the cause" for path in drop_ins)
                switching.problems.append("\n".join([_describe(name, outcome), *notes]))
        sound = (one.service for one in job.orders.start if one.unit not in switching.unsound)
        remote.run.report(remote.name).answered += sound
    if status.ended:
        switching.waiting = set()


def set_aside_line(folder: str) -> str:
    return f"{folder} is set aside, and stays until `sparkform prune`"


def _describe(name: str, outcome: UnitOutcome) -> str:
    text = f"{name}: {explained(outcome)}" if outcome.error else f"{name} stays for now"
    if outcome.is_asleep:
        return f"{text}\n  its last healthy version is what its next request loads"
    if outcome.not_restored:
        return f"{text}\n  its last healthy version did not come back: {outcome.not_restored}"
    return f"{text}\n  its last healthy version is answering again" if outcome.restored else text
