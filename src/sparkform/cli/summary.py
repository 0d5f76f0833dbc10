"""Put a run's report into words."""

import json
from textwrap import indent

from sparkform.agent.protocol import encode
from sparkform.agent.system import format_size
from sparkform.runtime.report_format import HostReport


def show_hosts(hosts: dict[str, HostReport], when_empty: str) -> None:
    for name, host in hosts.items():
        if not (lines := [f"failed: {error}" for error in host.errors] or host.changes):
            print(f"{name}: {when_empty}")
            continue
        print(f"{name}:")
        notes = (note if "\n" in note else f"({note})" for note in host.notes)
        for line in (*notes, *lines):
            print(indent(line.rstrip(), "  "))
    sound = {name: host for name, host in hosts.items() if not host.errors}
    if download := sum(host.download for host in sound.values()):
        print(f"To download: {format_size(download)}")
    if down := [f"{service} on {name}" for name, host in sound.items() for service in host.down]:
        print(f"Down for a while: {', '.join(dict.fromkeys(down))}")


def show_json(hosts: dict[str, HostReport]) -> None:
    if hosts:
        print(json.dumps({"hosts": encode(hosts)}, indent=2))


def failures(hosts: dict[str, HostReport]) -> list[str]:
    failed = ((name, host.errors[0]) for name, host in hosts.items() if host.errors)
    return [f"{name} failed: {error.splitlines()[0]}" for name, error in failed]
