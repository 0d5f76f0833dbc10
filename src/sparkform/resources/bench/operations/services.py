"""Time each of a host's services through its API."""

from functools import partial

from sparkform.agent.paths import API_KEY
from sparkform.fleet.node import Member, Node
from sparkform.resources.bench.host.speed import TimeService
from sparkform.resources.bench.operations import session
from sparkform.resources.bench.operations.running import running
from sparkform.resources.bench.reference_speeds import model_label, published
from sparkform.resources.services.operations import read_services
from sparkform.resources.services.plan import ServiceFacts
from sparkform.runtime.jobs import perform
from sparkform.runtime.operation import Change, Changes, operation
from sparkform.runtime.remote import here
from sparkform.runtime.run import Refusal

_PROMPT_TOKENS = {"chat": 2048, "embed": 512, "rerank": 512}
_NEW_TOKENS = 128


@operation
def time_services(node: Node) -> Changes[None]:
    if heads := [member for member in node.members if not member.is_worker]:
        serving = read_services(node, here())
        for head in heads:
            if serving.is_paused(head.name) or serving.is_asleep(head.unit):
                session.report(head.head, "notes", f"{head.name} is paused or asleep")
                continue
            yield Change(partial(_time, head, serving), f"time {head.name}")


def _time(head: Member, serving: ServiceFacts) -> None:
    try:
        _measure(head, serving)
    except Refusal as refusal:
        # The host's other services can still be measured.
        session.report(head.head, "warnings", f"{head.name} was not measured: {refusal}")


def _measure(head: Member, serving: ServiceFacts) -> None:
    remote, found, service = here(), running(head, serving), head.service
    longest = head.engine.longest_request(service, head.head_spec, head.node.lock)
    room = longest // 2 if longest else max(_PROMPT_TOKENS.values())
    job = TimeService(
        name=f"bench-{remote.run.id}",
        label=head.name,
        run_id=remote.run.id,
        port=found.version.port,
        task=service.task,
        model=head.alias,
        key_file=found.version.secrets.get(API_KEY),
        prompt_tokens=min(_PROMPT_TOKENS[service.task], room),
        new_tokens=min(_NEW_TOKENS, room),
    )
    with session.undisturbed(head.devices), session.clocks_watched(session.remotes(head.devices)):
        timings = perform(remote, job)
    results = [
        session.Measurement(
            head.name,
            "api",
            test,
            tokens=timing.tokens,
            value=timing.value,
            model=model_label(head),
            published=published(head, test),
            ceiling=found.ceiling() if test == "generation" else None,
        )
        for test, timing in timings.items()
    ]
    session.record(head.head, results, found.setting)
