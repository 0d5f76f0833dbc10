"""The verb that shows the fleet, and what is wrong with it: status."""

import json
from argparse import Namespace
from typing import Any

from tabulate import tabulate

from sparkform.cli.child import run_pyinfra
from sparkform.cli.exits import FAILED
from sparkform.runtime.report_format import HostReport
from sparkform.spec.scalars import GIB

_VERSIONS = "DGX OS", "kernel", "driver", "CUDA"


def status(options: Namespace) -> int:
    outcome, report = run_pyinfra(options, "sparkform.roles.status", is_plan=True)
    hosts = {name: _findings(host) for name, host in report.hosts.items()}
    if options.json:
        print(json.dumps({"hosts": hosts}, indent=2))
    elif hosts:
        print(*filter(None, (_hosts(hosts), _services(hosts), _problems(hosts))), sep="\n\n")
    return outcome or (FAILED if any(host["problems"] for host in hosts.values()) else 0)


def _findings(report: HostReport) -> dict[str, Any]:
    cure = "see that it is on, and that `ssh` and `sudo` work; a frozen Spark needs its power cut"
    return report.findings or {
        "problems": [{"problem": error, "cure": cure} for error in report.errors]
    }


def _hosts(hosts: dict[str, Any]) -> str:
    rows = []
    for name, host in hosts.items():
        if "platform" not in host:
            rows.append([name, *"?" * (len(_VERSIONS) + 4)])
            continue
        links = (f"{'+'.join(k['peers'])} {'up' if k['up'] else 'DOWN'}" for k in host["links"])
        rows.append(
            [
                name,
                *(host["platform"].get(part, "-") for part in _VERSIONS),
                "pending" if host["reboot_pending"] else "-",
                " / ".join(f"{host['memory'][part] / GIB:.1f}" for part in ("used", "claimed")),
                f"{host['disk_free'] / GIB:.0f} GiB",
                ", ".join(links) or "-",
            ]
        )
    headings = "host", *_VERSIONS, "reboot", "GiB used / claimed", "disk free", "links"
    return tabulate(rows, headings, tablefmt="plain", disable_numparse=True)


def _services(hosts: dict[str, Any]) -> str:
    rows = [
        [service["name"], name, service["state"], service["url"] or "-"]
        for name, host in hosts.items()
        for service in host.get("services", ())
    ]
    headings = "service", "host", "state", "URL"
    return tabulate(rows, headings, tablefmt="plain", disable_numparse=True) if rows else ""


def _problems(hosts: dict[str, Any]) -> str:
    lines = [
        f"{name}: {found['problem']}\n  cure: {found['cure']}"
        for name, host in hosts.items()
        for found in host["problems"]
    ]
    return "\n".join(lines) or "No problems found."
