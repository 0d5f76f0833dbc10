"""The verb that shows the fleet, and what is wrong with it: status."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from sparkform.agent.protocol import decode
from sparkform.cli.child import run_pyinfra
from sparkform.cli.exits import FAILED
from sparkform.cli.report import check_writable, report_of
from sparkform.cli.select_service import selected_nodes
from sparkform.cli.tables import table
from sparkform.runtime.report_format import HostReport
from sparkform.runtime.width import show
from sparkform.spec.scalars import GIB
from sparkform.verbs.status.report import HostStatus, WorkloadStatus

_VERSIONS = "DGX OS", "kernel", "driver", "CUDA"


def status(options: Namespace) -> int:
    if options.watch:
        # Imported late, since only this needs rich.
        from sparkform.cli.watch import watch

        return watch(options)
    if options.report:
        check_writable(options.report)
    role = "inspection.describe" if options.report else "status"
    outcome, report = run_pyinfra(options, f"sparkform.roles.{role}", is_plan=True)
    hosts = {name: _findings(host) for name, host in report.hosts.items()}
    if options.json:
        print(json.dumps({"hosts": hosts}, indent=2))
    elif hosts:
        read = {n: decode(HostStatus, h.findings) for n, h in report.hosts.items() if h.findings}
        parts = (
            _platforms(hosts, read),
            _usage(read),
            _applied(read),
            _services(read),
            _models(read),
            _advice(read),
        )
        show("\n\n".join(filter(None, (*parts, _problems(hosts)))))
    if options.report and hosts:
        found = {name: host.details or hosts[name] for name, host in report.hosts.items()}
        fleet = selected_nodes(options)[0].fleet
        options.report.write_text(report_of(fleet, found, with_text=options.with_text))
        caution = " It can hold prompts, so read it before you share it."
        show(f"Wrote {options.report}.{caution if options.with_text else ''}", file=sys.stderr)
    return outcome or (FAILED if any(host["problems"] for host in hosts.values()) else 0)


def _findings(report: HostReport) -> dict[str, Any]:
    cure = "see that it is on, and that `ssh` and `sudo` work; a frozen Spark needs its power cut"
    return report.findings or {
        "problems": [{"problem": error, "cure": cure} for error in report.errors]
    }


def _platforms(names: Iterable[str], read: dict[str, HostStatus]) -> str:
    rows = {name: ["?"] * (len(_VERSIONS) + 1) for name in names}
    for name, host in read.items():
        versions = (host.platform.get(part, "-") for part in _VERSIONS)
        rows[name] = [*versions, "pending" if host.reboot_pending else "-"]
    return table([[name, *row] for name, row in rows.items()], ["host", *_VERSIONS, "reboot"])


def _usage(hosts: dict[str, HostStatus]) -> str:
    rows = []
    for name, host in hosts.items():
        links = (f"{'+'.join(link.peers)} {'up' if link.up else 'DOWN'}" for link in host.links)
        memory = f"{host.memory.used / GIB:.1f} / {host.memory.claimed / GIB:.1f}"
        rows.append([name, memory, f"{host.disk_free / GIB:.0f} GiB", ", ".join(links) or "-"])
    return table(rows, ["host", "GiB used / claimed", "disk free", "links"])


def _applied(hosts: dict[str, HostStatus]) -> str:
    rows = []
    for name, host in hosts.items():
        if last := host.applied:
            commit = (last.commit or "-")[:10] + (" with edits" if last.uncommitted else "")
            rows.append([name, last.by, last.at, last.inventory, commit])
    return table(rows, ["host", "applied by", "on", "inventory", "commit"])


def _services(hosts: dict[str, HostStatus]) -> str:
    found = ((name, one) for name, host in hosts.items() for one in host.services)
    rows = [[one.name, name, one.state, _memory(one), _address(one)] for name, one in found]
    return table(rows, ["service", "host", "state", "GiB used / claimed", "URL"])


def _memory(workload: WorkloadStatus) -> str:
    sizes = workload.memory_used or 0, workload.memory_claimed or 0
    return " / ".join(f"{size / GIB:.1f}" for size in sizes) if workload.memory_claimed else "-"


def _address(workload: WorkloadStatus) -> str:
    return workload.url_from_here or (f"by `tunnel {workload.tunnel}`" if workload.tunnel else "-")


def _models(hosts: dict[str, HostStatus]) -> str:
    def worded(value: object, form: str = "") -> str:
        return "-" if value is None else format(value, form)

    rows = [
        [
            *(one.name, name, one.model.rpartition("/")[2].removesuffix("-GGUF")),
            *(worded(one.quant), worded(one.context, ",")),
            *(worded(count, ".0f") for count in (one.in_hand, one.waiting)),
            *(worded(share, ".0%") for share in (one.cached, one.acceptance)),
        ]
        for name, host in hosts.items()
        for one in host.services
        if one.model
    ]
    headings = "service", "host", "model", "quant", "context", "busy", "waiting", "cached"
    return table(rows, [*headings, "drafts kept"])


def _advice(hosts: dict[str, HostStatus]) -> str:
    found = ((name, one) for name, host in hosts.items() for one in host.services)
    return "\n".join(f"{name}: {one.advice}" for name, one in found if one.advice)


def _problems(hosts: dict[str, Any]) -> str:
    lines = [
        f"{name}: {found['problem']}\n  cure: {found['cure']}"
        for name, host in hosts.items()
        for found in host["problems"]
    ]
    return "\n".join(lines) or "No problems found."
