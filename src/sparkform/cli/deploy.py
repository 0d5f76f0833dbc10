"""The verbs that converge or remove: plan, apply, prune and destroy."""

import sys
from argparse import Namespace
from collections.abc import Collection

from sparkform.cli.child import run_pyinfra
from sparkform.cli.exits import CHANGES_FOUND
from sparkform.cli.summary import failures, show_hosts, show_json
from sparkform.runtime.width import show


def plan(options: Namespace) -> int:
    status, report = run_pyinfra(options, is_plan=True)
    show_json(report.hosts) if options.json else show_hosts(report.hosts, "no changes")
    return status or (CHANGES_FOUND if any(host.changes for host in report.hosts.values()) else 0)


def apply(options: Namespace, changed: Collection[str] = ()) -> int:
    """`changed` are the hosts that the same command has changed already."""
    status, report = run_pyinfra(options)
    if options.json:
        show_json(report.hosts)
        for line in report.old_keys:
            show(line, file=sys.stderr)
        return status
    for name, host in report.hosts.items():
        if not host.errors:
            verdict = f"{name}: {'converged' if host.changes or name in changed else 'no changes'}"
            show(verdict, *(f"  {line}" for line in report.endpoints.get(name, ())))
    for line in (*report.gateway, *failures(report.hosts), *report.old_keys):
        show(line)
    return status


def prune(options: Namespace) -> int:
    return _remove(options, "prune", f"previous={options.previous}")


def destroy(options: Namespace) -> int:
    return _remove(options, "destroy", f"models={options.models}", f"data={options.data}")


def _remove(options: Namespace, role: str, *arguments: str) -> int:
    deploy, is_pinned = (f"sparkform.roles.{role}", *arguments), role != "destroy"
    status, report = run_pyinfra(options, *deploy, is_plan=options.dry, is_pinned=is_pinned)
    show_hosts(report.hosts, "nothing to remove")
    return status
