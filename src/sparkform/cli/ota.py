"""The verb that updates the system: ota."""

from argparse import Namespace

from sparkform.cli.child import run_pyinfra
from sparkform.cli.summary import failures, show_hosts
from sparkform.runtime.report_format import HostReport
from sparkform.runtime.width import show


def ota(options: Namespace) -> int:
    deploy = "sparkform.roles.ota", f"accept_hazards={options.accept_hazards}"
    status, report = run_pyinfra(options, *deploy, is_plan=options.dry)
    if options.dry:
        show_hosts(report.hosts, _verdict(*report.hosts.values()))
        return status
    for name, host in report.hosts.items():
        if not status or (not host.errors and host.findings.get("verified")):
            show(f"{name} is {_verdict(host)}")
    if failed := failures(report.hosts):
        show(*failed, "Mend the cause, and `sparkform ota` goes on from there.")
    for line in report.old_keys:
        show(line)
    return status


def _verdict(*hosts: HostReport) -> str:
    is_in_doubt = any(host.findings.get("firmware_in_doubt") for host in hosts)
    return (
        "up to date in its packages; see the warning on firmware" if is_in_doubt else "up to date"
    )
