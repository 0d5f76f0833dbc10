"""Put a run's report into words."""

import json
import sys
from collections.abc import Iterator
from textwrap import indent

from sparkform.agent.protocol import encode
from sparkform.agent.system import format_size
from sparkform.runtime.report_format import HostReport
from sparkform.runtime.width import fitted, show

_OUTAGES = "Restarted while another replica answers", "Down for a while", "Down for good"
_REPEATED = 4


def summary(hosts: dict[str, HostReport], when_empty: str) -> Iterator[str]:
    for name, host in hosts.items():
        if not (lines := [f"failed: {error}" for error in host.errors] or host.changes):
            yield f"{name}: {when_empty}"
            continue
        yield f"{name}:"
        notes = (note if "\n" in note else f"({note})" for note in host.notes)
        yield from (indent(line.rstrip(), "  ") for line in (*notes, *lines))
    sound = {name: host for name, host in hosts.items() if not host.errors}
    if download := sum(host.download for host in sound.values()):
        yield f"To download: {format_size(download)}"
    outages = {
        f"{service} on {name}": _outage(service, host)
        for name, host in sound.items()
        for service in host.down
    }
    for heading in _OUTAGES:
        if down := [outage for outage in outages if outages[outage] == heading]:
            yield f"{heading}: {', '.join(down)}"


def _outage(service: str, host: HostReport) -> str:
    covered, passing, final = _OUTAGES
    return final if service in host.gone else covered if service in host.covered else passing


def show_hosts(hosts: dict[str, HostReport], when_empty: str) -> None:
    if hosts:
        show(*summary(hosts, when_empty))


def agreed(question: str) -> bool:
    print(fitted(f"{question} [y/N]", sys.stderr), end=" ", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def show_json(hosts: dict[str, HostReport]) -> None:
    if hosts:
        print(json.dumps({"hosts": encode(hosts)}, indent=2))


def failures(hosts: dict[str, HostReport]) -> list[str]:
    """Give each failed host's first error again, without the log that may have scrolled it away."""
    failed = ((name, host.errors[0].splitlines()) for name, host in hosts.items() if host.errors)
    return [
        f"{name} failed: " + "\n".join([x for x in lines if not x.startswith("  |")][:_REPEATED])
        for name, lines in failed
    ]
