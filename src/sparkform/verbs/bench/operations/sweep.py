"""Run llama-bench on one service's build, model and workers."""

from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath

from sparkform.fleet.node import Member, Node
from sparkform.resources.content.models.desired import host_files, sets_of
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.units.host.recovery import JOB
from sparkform.resources.workloads.operations import read_workloads
from sparkform.runtime.jobs import perform
from sparkform.runtime.operation import Change, Changes, operation
from sparkform.runtime.remote import here
from sparkform.runtime.run import Refusal
from sparkform.verbs.bench.host.sweep import ReadUsage, Sweep, SweepTest
from sparkform.verbs.bench.operations import session
from sparkform.verbs.bench.operations.running import Running, running
from sparkform.verbs.bench.plan import SweepPlan, endpoints, plan_sweep
from sparkform.verbs.bench.reference_speeds import model_label, published
from sparkform.verbs.preflight.operations import read_host


@operation
def sweep_service(node: Node, service: str, depths: Sequence[int]) -> Changes[None]:
    """`service` is HOST/SERVICE. Its workers take this step too, and so stay in the run."""
    for head in (one for one in node.heads if one.group_key == service):
        serving, remotes = read_workloads(node, here()), session.remotes(head.devices)
        if absent := [host for host in head.devices if host not in remotes]:
            raise Refusal(f"{head.name} is left running, since {absent[0]} is not in this run")
        try:
            found = running(head, serving)
        except Refusal as refusal:
            raise Refusal(f"{head.name} was not measured: {refusal}") from None
        budgets = {}
        for host, remote in remotes.items():
            seen = read_host(node.peer(host), remote)
            budgets[host] = seen.owners.budget(node.peer(host), seen.platform)
        sweep = plan_sweep(head, budgets, depths)
        reasons = [f"depth {depth} is left out: {why}" for depth, why in sweep.skipped.items()]
        if not sweep.depths:
            raise Refusal(f"{head.name} is left running, since {reasons[0]}")
        for reason in reasons:
            session.report(node.name, "notes", reason)
        files = _model_files(found, serving.profile)
        action = partial(_sweep, found, sweep, files, budgets[node.name].capacity)
        yield Change(action, f"stop {head.name}, and run llama-bench", down=[head.name])


def _model_files(found: Running, profile: Profile) -> list[str]:
    if found.folder:
        return [str(found.folder / file.name) for file in sets_of(found.head)["model"].files]
    return list(map(str, host_files(found.head, profile)["model"]))


def _sweep(found: Running, sweep: SweepPlan, files: list[str], capacity: int) -> None:
    remote, head = here(), found.head
    program = str(PurePosixPath(found.version.uses[0], "bin", "llama-bench"))
    usage, variables = remote.call(ReadUsage(program)), head.service.env.items()
    job = Sweep(
        name=JOB,
        label="llama-bench",
        run_id=remote.run.id,
        unit=head.unit,
        capacity=capacity,
        argv=[program, *sweep.benchmark.argv(usage, sweep.depths, endpoints(head))],
        env={name: value for name, value in variables if isinstance(value, str)},
        files=files,
        workers=endpoints(head),
        claim=sweep.claim,
    )
    try:
        with session.clocks_watched(session.remotes(head.devices)):
            tests = perform(remote, job)
        ceiling = found.ceiling()
        session.record(head.head, [_result(head, test, ceiling) for test in tests], found.setting)
    except Refusal as refusal:
        session.report(head.head, "warnings", f"{head.name} was not measured: {refusal}")


def _result(head: Member, test: SweepTest, ceiling: float | None) -> session.Measurement:
    kind, depth = "prompt" if test.n_prompt else "generation", test.n_depth
    return session.Measurement(
        head.name,
        "llama-bench",
        kind,
        test.avg_ts,
        model=model_label(head),
        tokens=test.n_prompt or test.n_gen,
        depth=depth,
        published=published(head, kind, depth),
        ceiling=ceiling if kind == "generation" else None,
    )
