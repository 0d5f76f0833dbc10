"""The verb that shows the fleet, and what is wrong with it: status."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from tabulate import tabulate

from sparkform.agent.protocol import decode
from sparkform.cli.child import run_pyinfra
from sparkform.cli.exits import FAILED
from sparkform.cli.report import check_writable, report_of
from sparkform.cli.select_service import selected_nodes
from sparkform.runtime.report_format import HostReport
from sparkform.runtime.width import fitted, show
from sparkform.spec.scalars import GIB
from sparkform.verbs.status.report import HostStatus, WorkloadStatus

_VERSIONS = "DGX OS", "kernel", "driver", "CUDA"


def status(options: Namespace) -> int:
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
    return _table([[name, *row] for name, row in rows.items()], ["host", *_VERSIONS, "reboot"])


def _usage(hosts: dict[str, HostStatus]) -> str:
    rows = []
    for name, host in hosts.items():
        links = (f"{'+'.join(link.peers)} {'up' if link.up else 'DOWN'}" for link in host.links)
        memory = f"{host.memory.used / GIB:.1f} / {host.memory.claimed / GIB:.1f}"
        rows.append([name, memory, f"{host.disk_free / GIB:.0f} GiB", ", ".join(links) or "-"])
    return _table(rows, ["host", "GiB used / claimed", "disk free", "links"])


def _applied(hosts: dict[str, HostStatus]) -> str:
    rows = []
    for name, host in hosts.items():
        if last := host.applied:
            commit = (last.commit or "-")[:10] + (" with edits" if last.uncommitted else "")
            rows.append([name, last.by, last.at, last.inventory, commit])
    return _table(rows, ["host", "applied by", "on", "inventory", "commit"])


def _services(hosts: dict[str, HostStatus]) -> str:
    found = ((name, one) for name, host in hosts.items() for one in host.services)
    rows = [[one.name, name, _state(one), one.url or "-"] for name, one in found]
    return _table(rows, ["service", "host", "state", "URL"])


def _state(workload: WorkloadStatus) -> str:
    shares = {"of prompts cached": workload.cached, "of drafts kept": workload.acceptance}
    known = (f"{share:.0%} {words}" for words, share in shares.items() if share is not None)
    return ", ".join([workload.state, *known])


def _advice(hosts: dict[str, HostStatus]) -> str:
    found = ((name, one) for name, host in hosts.items() for one in host.services)
    return "\n".join(f"{name}: {one.advice}" for name, one in found if one.advice)


def _table(rows: list[list[str]], headings: list[str]) -> str:
    """Where the columns are too wide for the terminal, give each row a paragraph."""
    text = tabulate(rows, headings, tablefmt="plain", disable_numparse=True) if rows else ""
    if fitted(text, sys.stdout) == text:
        return text
    named = (zip(headings[1:], row[1:], strict=True) for row in rows)
    cells = (", ".join(f"{name} {cell}" for name, cell in row if cell != "-") for row in named)
    return "\n".join(f"{row[0]}: {rest}" for row, rest in zip(rows, cells, strict=True))


def _problems(hosts: dict[str, Any]) -> str:
    lines = [
        f"{name}: {found['problem']}\n  cure: {found['cure']}"
        for name, host in hosts.items()
        for found in host["problems"]
    ]
    return "\n".join(lines) or "No problems found."
