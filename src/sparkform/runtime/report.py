"""Gather what a run did or would do on each host, the owner's own operations included."""

from dataclasses import replace

from pyinfra.api import Host

from sparkform.agent.system import tail
from sparkform.runtime import pyinfra_internals as internals
from sparkform.runtime.report_format import HostReport, Report
from sparkform.runtime.run import Run, node_of


def report_of(run: Run, is_plan: bool) -> Report:
    state = run.state
    is_complete = run.is_prepared() if is_plan else internals.has_executed_all(state)
    hosts = [host for host in state.inventory if state.is_host_in_limit(host)]
    reports = {
        node.name: _host_report(run, host, node.name, is_complete)
        for host in hosts
        if (node := node_of(host))
    }
    return Report(reports, is_complete, old_keys=run.old_keys)


def _host_report(run: Run, host: Host, name: str, is_complete: bool) -> HostReport:
    changes, errors, unfinished = list[str](), list(run.failures.get(name, ())), []
    for operation in internals.operations_of(host):
        meta, title = operation.meta, operation.name
        if not meta.is_complete():
            unfinished.append(title)
        if operation.id in run.own_operations:
            # Two roles may plan the same step, which only the first then takes.
            planned = run.phase.changes.get((name, operation.id), ())
            changes += [line for line in planned if line not in changes]
        elif not run.state.is_executing and operation.would_change:
            changes.append(f"{title}, if its condition holds" if operation.has_condition else title)
        elif meta.is_complete() and meta.did_change():
            changes.append(title)
        elif meta.is_complete() and meta.did_error():
            said = (f"  | {line}" for line in tail(meta.stderr or meta.stdout, 10).splitlines())
            failure = "\n".join([f"the operation `{title}` failed", *said])
            (errors if host in run.state.failed_hosts else changes).append(failure)
    if host in run.state.failed_hosts:
        was_reached = host in run.state.activated_hosts
        errors = errors or ["an operation failed" if was_reached else "unreachable"]
    elif run.crash:
        errors = [run.crash]
    elif not is_complete:
        place = f" at `{unfinished[0]}`" if run.state.is_executing and unfinished else ""
        errors = [f"the run ended early{place}"]
    return replace(run.report(name), changes=changes, errors=errors)
