"""The verb that shows the fleet, and what is wrong with it: status."""

import json
import sys
from argparse import Namespace
from typing import Any

from tabulate import tabulate

from sparkform.cli.child import run_pyinfra
from sparkform.cli.exits import FAILED
from sparkform.cli.report import check_writable, report_of
from sparkform.cli.select_service import selected_nodes
from sparkform.runtime.report_format import HostReport
from sparkform.runtime.width import fitted, show
from sparkform.spec.scalars import GIB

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
        parts = _platforms(hosts), _usage(hosts), _services(hosts), _advice(hosts), _problems(hosts)
        show("\n\n".join(filter(None, parts)))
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


def _platforms(hosts: dict[str, Any]) -> str:
    rows = [
        [
            name,
            *(host["platform"].get(part, "-") for part in _VERSIONS),
            "pending" if host["reboot_pending"] else "-",
        ]
        if "platform" in host
        else [name, *"?" * (len(_VERSIONS) + 1)]
        for name, host in hosts.items()
    ]
    return _table(rows, ["host", *_VERSIONS, "reboot"])


def _usage(hosts: dict[str, Any]) -> str:
    rows = []
    for name, host in hosts.items():
        if "platform" in host:
            links = (f"{'+'.join(k['peers'])} {'up' if k['up'] else 'DOWN'}" for k in host["links"])
            memory = " / ".join(f"{host['memory'][part] / GIB:.1f}" for part in ("used", "claimed"))
            rows.append(
                [name, memory, f"{host['disk_free'] / GIB:.0f} GiB", ", ".join(links) or "-"]
            )
    return _table(rows, ["host", "GiB used / claimed", "disk free", "links"])


def _services(hosts: dict[str, Any]) -> str:
    rows = [
        [service["name"], name, _state(service), service["url"] or "-"]
        for name, host in hosts.items()
        for service in host.get("services", ())
    ]
    return _table(rows, ["service", "host", "state", "URL"])


def _state(service: dict[str, Any]) -> str:
    shares = {"of prompts cached": service["cached"], "of drafts kept": service["acceptance"]}
    known = (f"{share:.0%} {words}" for words, share in shares.items() if share is not None)
    return ", ".join([service["state"], *known])


def _advice(hosts: dict[str, Any]) -> str:
    services = ((name, one) for name, host in hosts.items() for one in host.get("services", ()))
    return "\n".join(f"{name}: {one['advice']}" for name, one in services if one["advice"])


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
