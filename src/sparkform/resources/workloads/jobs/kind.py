"""Jobs, as a kind of workload. `apply` fetches what they need, and only `run` starts one."""

from collections.abc import Iterator
from dataclasses import dataclass

from sparkform.agent.system import format_size, format_time
from sparkform.fleet.node import Node
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.loans import lent
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import kept_versions
from sparkform.resources.workloads.jobs.desired import HostedJob
from sparkform.resources.workloads.jobs.records import ReadRuns
from sparkform.resources.workloads.kind import Kind
from sparkform.resources.workloads.states import Look, Read, State, read_logs
from sparkform.spec import Job, Problem
from sparkform.spec.problems import Invalid


@dataclass(frozen=True)
class FormerJob(HostedJob):
    """It still runs, though the fleet's files no longer have it."""

    @property
    def spec(self) -> Job:
        return Job.model_construct(image="", memory=0, mounts={})


class Jobs(Kind[HostedJob]):
    has_own_switch = True

    def declared(self, node: Node) -> list[HostedJob]:
        return [HostedJob(node, name) for name in node.spec.jobs]

    def recorded(self, node: Node, found: UnitFacts) -> list[HostedJob]:
        return [FormerJob(node, one.job) for one in found.loans if one.job not in node.spec.jobs]

    def obstacles(self, node: Node, made: UnitPlan, read: Read) -> Iterator[Problem]:
        """Refuse a switch that would take a job's memory, or that of a unit which will return."""
        found = made.found
        if not (found.loans and made.start):
            return
        apart = (one for one in kept_versions(found.records) if one.declared_in or one.is_essential)
        units = [one for one in (*made.wanted.values(), *apart) if not one.is_paused(found.pauses)]
        tried = (one.claim for one in units if one.is_on_demand and one.unit in made.start)
        claimed = sum(one.claim for one in units if not one.is_on_demand) + max(tried, default=0)
        if (lack := claimed + lent(found.loans) - made.capacity) > 0:
            job, names = found.loans[0].job, ", ".join(made.labels[unit] for unit in made.start)
            cause = f"starting {names} lacks {format_size(lack)} while the job {job} runs"
            fix = f"apply after it has ended, or run `sparkform run {node.name}/{job} --stop`"
            yield node.fleet.problem(Invalid(cause, fix), "hosts", node.name)

    def probe(self, workload: HostedJob) -> ReadRuns:
        return ReadRuns()

    def activity(self, workload: HostedJob, units: UnitFacts) -> str:
        return "running" if units.has_loan(workload.name) else "idle"

    def state(self, workload: HostedJob, look: Look) -> State:
        """How a job has ended is news, and no fault of the host's."""
        name = workload.name
        if not (last := look.read(ReadRuns()).get(name)):
            return State("not run")
        began = format_time(last.started)
        if look.units.has_loan(name):
            return State("running", advice=f"{name} has been running since {began}")
        # Soon after a boot, the watch has yet to note it.
        word, cause = (end.word, end.cause) if (end := last.ending) else ("cut short", "has ended")
        more = "" if end and not end.status else f"; {read_logs(workload)}"
        return State(word, advice=f"{name}, which began at {began}, {cause}{more}")


KIND = Jobs()
