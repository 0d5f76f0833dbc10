"""The verb that runs a job, follows its log, and exits with its status: run."""

import sys
from argparse import Namespace
from contextlib import suppress
from threading import Lock, Thread

from sparkform.cli.child import arguments_of, run_pyinfra
from sparkform.cli.exits import FAILED
from sparkform.cli.logs import Journal, LogEntry
from sparkform.cli.select_service import selected_nodes
from sparkform.cli.summary import failures
from sparkform.fleet.node import Node
from sparkform.resources.workloads.jobs.desired import HostedJob
from sparkform.resources.workloads.jobs.records import AwaitEnd, Run
from sparkform.runtime.width import show
from sparkform.spec import BadInput
from sparkform.spec.problems import Place, suggest
from sparkform.ssh.shell import Shell


def run(options: Namespace) -> int:
    if options.stop and (options.words or options.detach):
        raise BadInput.at(Place(key="--stop"), "takes no words, and no --detach", "remove them")
    job = _job_named(options.job, selected_nodes(options), options.stop)
    host = job.node.name
    if options.stop:
        deploy = "sparkform.roles.jobs.stop_job", arguments_of(job.name)
    else:
        deploy = "sparkform.roles.jobs.run_job", arguments_of(job.name, options.words)
    status, report = run_pyinfra(
        options, *deploy, is_pinned=not options.stop, limit=[host], yes=options.yes or options.stop
    )
    for line in failures(report.hosts):
        show(line, file=sys.stderr)
    if status:
        return status
    if options.stop:
        state = "is stopped" if report.hosts[host].changes else "is not running"
        show(f"{host}: {job.name} {state}")
        return 0
    if options.detach:
        show(f"{job.name} runs on {host}. {_how_to_go_on(job)}")
        return 0
    return _follow(job, report.hosts[host].findings["started"])


def _job_named(word: str, nodes: list[Node], is_stop: bool) -> HostedJob:
    place, _, name = word.rpartition("/")
    near = [node for node in nodes if place in ("", node.name)]
    # One that has left the fleet's files may still be running.
    found = [node for node in near if name in node.spec.jobs or (is_stop and place)]
    if found[1:]:
        fix = f"name one: {', '.join(f'{node.name}/{name}' for node in found)}"
        raise BadInput.at(Place(), f"{len(found)} hosts have a job `{name}`", fix)
    if not found:
        known = [f"{n.name}/{job}" if place else job for n in nodes for job in n.spec.jobs]
        fix = "write HOST/JOB" if is_stop else "add it under a host's `jobs`"
        raise BadInput.at(Place(), f"no job is named `{word}`", suggest(word, known, fix))
    return HostedJob(found[0], name)


def _follow(job: HostedJob, started: float) -> int:
    try:
        with Shell(job.node.name, job.node.spec) as shell:
            last = _relay_until_end(shell, job, started)
    except (OSError, KeyboardInterrupt) as error:
        why = f"{error}\n" if isinstance(error, OSError) else ""
        show(f"{why}{job.name} goes on running on its host. {_how_to_go_on(job)}", file=sys.stderr)
        return FAILED
    if last.started != started or not last.ending:
        show(f"How {job.name} ended is not known; read its log.", file=sys.stderr)
        return FAILED
    show(f"{job.name} {last.ending.cause}.", file=sys.stderr)
    return last.ending.status


def _relay_until_end(shell: Shell, job: HostedJob, started: float) -> Run:
    journal, printing = Journal(shell, [job.unit]), Lock()
    # Where the next line is; and whether the follower's part is over.
    place, is_over = f"--since=@{started:.6f}", False

    def relay(entry: LogEntry) -> None:
        nonlocal place
        place = f"--after-cursor={entry.cursor}"
        if entry.is_own:
            print(entry.message, flush=True)

    def follow() -> None:
        with suppress(OSError):
            for entry in journal.read("--follow", "--no-tail", place):
                with printing:
                    if is_over:
                        return
                    relay(entry)

    Thread(target=follow, daemon=True).start()
    while not (last := shell.read(AwaitEnd(job.name))):
        pass
    with printing:
        is_over = True
        for entry in journal.read(place):
            relay(entry)
    return last


def _how_to_go_on(job: HostedJob) -> str:
    name = f"{job.node.name}/{job.name}"
    return f"`sparkform logs -f {name}` follows it, and `sparkform run {name} --stop` ends it."
