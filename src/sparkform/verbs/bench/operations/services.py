"""Time each of a host's services through its API."""

from functools import partial

from sparkform.agent.paths import API_KEY
from sparkform.fleet.node import Member, Node
from sparkform.resources.workloads.kind import WorkloadFacts
from sparkform.resources.workloads.operations import read_workloads
from sparkform.resources.workloads.services.desired import drafted_query
from sparkform.resources.workloads.services.host.drafting import Drafted, ReadDrafted
from sparkform.runtime.jobs import perform
from sparkform.runtime.operation import Change, Changes, operation
from sparkform.runtime.remote import here
from sparkform.runtime.run import Refusal
from sparkform.spec.problems import Invalid
from sparkform.verbs.bench.host.speed import TimeService, TimeUsers
from sparkform.verbs.bench.operations import session
from sparkform.verbs.bench.operations.running import running
from sparkform.verbs.bench.plan import NEW_TOKENS, lengths
from sparkform.verbs.bench.reference_speeds import model_label, published

_PROMPT_TOKENS = {"chat": 2048, "embed": 512, "rerank": 512}
_UNITS = {"first": "ms", "cached": "%"}


@operation
def time_services(node: Node, users: int | None, turns: int) -> Changes[None]:
    if not node.heads:
        return
    serving = read_workloads(node, here())
    for head in node.heads:
        if serving.is_paused(head.name) or serving.is_asleep(head.unit):
            session.report(head.head, "notes", f"{head.name} is paused or asleep")
        elif head.health:
            session.report(head.head, "notes", f"{head.name} takes no plain chat to time")
        else:
            yield Change(partial(_time, head, serving, users, turns), f"time {head.name}")


def _time(head: Member, serving: WorkloadFacts, users: int | None, turns: int) -> None:
    try:
        _measure(head, serving, users, turns)
    except (Refusal, Invalid) as refusal:
        # The host's other services can still be measured.
        session.report(head.head, "warnings", f"{head.name} was not measured: {refusal}")


def _measure(head: Member, serving: WorkloadFacts, users: int | None, turns: int) -> None:
    remote, found, service = here(), running(head, serving), head.service
    room = longest // 2 if (longest := head.longest_request) else max(_PROMPT_TOKENS.values())
    job = TimeService(
        name=f"bench-{remote.run.id}",
        label=head.name,
        run_id=remote.run.id,
        port=found.version.port,
        task=service.task,
        model=head.alias,
        key_file=found.version.secrets.get(API_KEY),
        prompt_tokens=min(_PROMPT_TOKENS[service.task], room),
        new_tokens=min(NEW_TOKENS, room),
    )
    if users and service.task == "chat":
        job = TimeUsers(**vars(job), users=users, turns=turns)
        job.prompt_tokens, job.new_tokens = lengths(room, turns)
    drafted = drafted_query(head, job.key_file)
    before = remote.call(drafted)
    with session.undisturbed(head.devices), session.clocks_watched(session.remotes(head.devices)):
        timings = perform(remote, job)
    measured = partial(session.Measurement, head.name, model=model_label(head))
    if isinstance(job, TimeUsers):
        results = [
            measured(
                "turns" if turns else "users",
                f"{test}, {users} users" + (f", {turns} turns" if turns else ""),
                one.value,
                _UNITS.get(test.split()[0], "tokens/s"),
                tokens=one.tokens,
            )
            for test, one in timings.items()
        ]
        if turns and "cached" not in timings:
            session.report(head.head, "notes", f"{head.name} does not say what it had cached")
    else:
        results = [
            measured(
                "api",
                test,
                timing.value,
                tokens=timing.tokens,
                published=published(head, test),
                ceiling=found.ceiling() if test == "generation" else None,
            )
            for test, timing in timings.items()
        ]
    if (rate := _acceptance(drafted, before, remote.call(drafted))) is not None:
        results.append(measured("drafts", "drafted tokens kept", 100 * rate, "%"))
    session.record(head.head, results, found.setting)


def _acceptance(query: ReadDrafted, before: Drafted, after: Drafted) -> float | None:
    """Give that of the tokens drafted between two readings."""
    earlier, now = before.proposed or 0, after.proposed or 0
    if after.acceptance is None or not query.accepted_metric.endswith("_total"):
        return after.acceptance
    kept = after.acceptance * now - (before.acceptance or 0) * earlier
    return kept / (now - earlier) if now > earlier else None
