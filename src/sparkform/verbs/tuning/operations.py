from dataclasses import dataclass
from functools import partial

from sparkform.agent.unit_text import revision
from sparkform.fleet.budget import budget_of
from sparkform.fleet.node import Member, Node
from sparkform.lock.drafters import Offered
from sparkform.resources.units.host.recovery import JOB
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.kind import WorkloadFacts
from sparkform.resources.workloads.operations import read_workloads
from sparkform.resources.workloads.services.desired import place, smoke_test_of, version_of
from sparkform.runtime.jobs import perform
from sparkform.runtime.operation import Change, Changes, operation
from sparkform.runtime.remote import here
from sparkform.runtime.run import Refusal
from sparkform.spec.problems import Invalid
from sparkform.verbs.preflight.operations import read_host
from sparkform.verbs.tuning.desired import Candidate, candidates_of, objections, within
from sparkform.verbs.tuning.host.job import Contender, PromptSet, Tune
from sparkform.verbs.tuning.plan import findings_of

_NEW_TOKENS, _LETTERS_A_TOKEN = 96, 4


@dataclass(frozen=True)
class TuneOptions:
    prompts: list[list[str]]
    users: int
    temperature: float
    seconds: int
    is_full: bool


@operation
def race_settings(
    node: Node, head: Member, offered: Offered, options: TuneOptions
) -> Changes[None]:
    remote, found, host = here(), read_workloads(node, here()), read_host(node, here())
    secrets, budget = _declared(head, found).secrets, host.owners.budget(node, host.platform)
    rooms = {w: budget_of(node.peer(w)).room_for(head.on(w).label) for w in head.service.workers}
    rooms[node.name] = budget.room_for(head.label)
    longest = max(len(prompt) for kind in options.prompts for prompt in kind) // _LETTERS_A_TOKEN
    entered: dict[str, tuple[Candidate, Version]] = {}
    left_out: dict[str, str] = {}
    for one in candidates_of(head, offered, longest * options.users):
        try:
            other = within(one.in_place_of(head), budget)
            if cause := next(objections(head, other, rooms, budget.total), ""):
                raise Invalid(cause, "")
            placed = place(other, found.profile, found.builds, secrets=secrets)
            if one.base == one.label or one.base in entered:
                entered[one.label] = one, version_of(other, placed)
        except Invalid as error:
            if not entered:
                raise Refusal(f"{head.name} was not tuned: {error.cause}") from None
            if one.base == one.label:
                left_out[one.label] = error.cause
    if len(entered) < 2:
        causes = "".join(f"; {label}: {cause}" for label, cause in left_out.items())
        raise Refusal(f"{head.name} was not tuned: there is nothing to compare it with{causes}")
    labels = list(entered)
    job = Tune(
        name=JOB,
        label=head.name,
        run_id=remote.run.id,
        unit=head.unit,
        contenders=[Contender(one.label, v, labels.index(one.base)) for one, v in entered.values()],
        smoke_test=smoke_test_of(head),
        prompt_set=PromptSet(options.prompts, options.users, _NEW_TOKENS, options.temperature),
        seconds=options.seconds,
        is_full=options.is_full,
        capacity=budget.capacity,
    )
    race = partial(_race, head, job, [one for one, _ in entered.values()], left_out)
    yield Change(race, f"stop {head.name}, and try other settings in its place", down=[head.name])


def _declared(head: Member, found: WorkloadFacts) -> Version:
    """Refuse a service that is not as its files say, since that is what comes back afterwards."""
    current = record.current if (record := found.records.get(head.unit)) else None
    if found.loans:
        raise Refusal(f"{head.name} was not tuned, since the job {found.loans[0].job} is running")
    if found.is_paused(head.name):
        raise Refusal(f"{head.name} is paused; run `sparkform resume` first")
    if current and (found.running_revision(head.unit) or found.is_asleep(head.unit)):
        placed = place(head, found.profile, found.builds, secrets=current.secrets)
        if revision(version_of(head, placed).text) == revision(current.text):
            return current
    raise Refusal(f"{head.name} is not running as declared; run `sparkform apply` first")


def _race(head: Member, job: Tune, candidates: list[Candidate], left_out: dict[str, str]) -> None:
    timings = perform(here(), job)
    findings = findings_of(head.service, candidates, job, timings) | {"left_out": left_out}
    here().run.report(head.head).findings = findings
    if not timings[0].speeds or timings[0].error:
        cause = timings[0].error or "the time was up first; raise --time"
        raise Refusal(f"{head.name} could not be measured as declared: {cause}")
