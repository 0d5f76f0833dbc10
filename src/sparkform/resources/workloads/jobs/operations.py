"""Start a job on its host, and stop one."""

from collections.abc import Iterator, Sequence
from functools import partial

from sparkform.agent.jobs import StartJob
from sparkform.agent.memory_usage import held_back
from sparkform.agent.system import format_size
from sparkform.fleet.budget import budget_of
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.content.images.plan import query as images_query
from sparkform.resources.content.models.desired import files_of
from sparkform.resources.content.models.plan import missing
from sparkform.resources.content.models.plan import query as store_query
from sparkform.resources.guards import plan as guards
from sparkform.resources.machine.ownership.operations import plan_ownership
from sparkform.resources.machine.platform.facts import ReadPlatform
from sparkform.resources.units.operations import read_units
from sparkform.resources.units.plan import query as units_query
from sparkform.resources.workloads.jobs.desired import HostedJob, request_of
from sparkform.resources.workloads.jobs.host.runner import RUNNING, RunJob, StopJob
from sparkform.resources.workloads.jobs.records import ReadRuns
from sparkform.resources.workloads.mounts import mount_problems
from sparkform.resources.workloads.states import APPLY
from sparkform.runtime import jobs
from sparkform.runtime.operation import Change, Changes, carry_out, operation
from sparkform.runtime.remote import Remote, here
from sparkform.runtime.run import Refusal
from sparkform.spec import BadInput, Problem
from sparkform.spec.problems import Invalid


@operation
def start_job(node: Node, name: str, words: Sequence[str]) -> Changes[None]:
    remote, job, reading = here(), HostedJob(node, name), ReadPlatform(node.spec.uses_gpu)
    remote.read_ahead(
        reading, images_query(node), units_query(node), store_query(node), guards.QUERY
    )
    if read_units(node, remote).has_loan(name):
        raise _runs_already(name)
    platform, images = remote.read(reading), remote.read(images_query(node))
    budget = budget_of(node, platform.profile.memory, platform.strangers)
    capacity = budget.capacity - held_back(platform.meminfo)
    try:
        request = request_of(job, words, platform.profile, capacity, images.fingerprints)
    except Invalid as error:
        raise BadInput([node.fleet.problem(error, *job.at)]) from None
    if problems := list(_lacks(job, request.image in images.images, remote)):
        raise BadInput(problems)
    if (room := remote.read(request.room)).refusal:
        raise Refusal(room.refusal)
    stopping = [one.service for one in room.stopping]
    lines = [f"stop {one.service} to free {format_size(one.claim)}" for one in room.stopping]
    lines += [f"keep {one.service} asleep" for one in room.kept_asleep]
    lines += [f"run {name} once, in {format_size(job.spec.memory)}"]
    yield from carry_out(plan_ownership(node, may_undo=False))
    yield Change(partial(_start, remote, request), *lines, down=stopping)


@operation
def end_job(node: Node, name: str) -> Changes[None]:
    if here().read(units_query(node)).has_loan(name):
        yield from carry_out(plan_ownership(node, may_undo=False))
        yield from carry_out(Plan([Step(StopJob(name), [f"stop {name}"])]))


def _lacks(job: HostedJob, has_image: bool, remote: Remote) -> Iterator[Problem]:
    node = job.node
    lacks_files = job.local_files and missing(files_of(job), remote.read(store_query(node)))
    has = {
        "its image": has_image,
        "its files": not lacks_files,
        "the watchdog that guards its memory": guards.is_watching(remote.read(guards.QUERY)),
    }
    if absent := [what for what, is_there in has.items() if not is_there]:
        yield node.fleet.problem(Invalid(f"{node.name} lacks {absent[0]}", APPLY), *job.at)
    yield from mount_problems(node, remote.read, [job])


def _start(remote: Remote, request: RunJob) -> None:
    name = request.label
    if remote.call(StartJob(request)):
        raise _runs_already(name)
    if (status := jobs.reach(remote, request, RUNNING)).ended:
        remote.result(request.run, status, f"{name}: ")
    remote.run.report(remote.name).findings["started"] = remote.read(ReadRuns())[name].started


def _runs_already(name: str) -> Refusal:
    return Refusal(f"{name} is running already; `sparkform logs -f {name}` follows it")
