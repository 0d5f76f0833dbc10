"""The verb that updates the system: ota."""

from argparse import Namespace

from sparkform.cli.child import run_pyinfra
from sparkform.cli.summary import failures, show_hosts
from sparkform.runtime.width import show


def ota(options: Namespace) -> int:
    status, report = run_pyinfra(options, "sparkform.roles.ota", is_plan=options.dry)
    if options.dry:
        show_hosts(report.hosts, "up to date")
        return status
    for name, host in report.hosts.items():
        if not status or (not host.errors and host.findings.get("verified")):
            show(f"{name} is up to date")
    if failed := failures(report.hosts):
        show(*failed, "Mend the cause, and `sparkform ota` goes on from there.")
    return status
