"""Open HAProxy's routes to the units that are fit for requests, and read how each is used.

Use is by HAProxy's own count, which health checks, scrapes and sparkform's questions miss.
"""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from sparkform.agent.network import read_key
from sparkform.agent.paths import API_KEY, GATEWAY
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import read_note
from sparkform.agent.system import exclusively, write_note
from sparkform.agent.systemd import process_states
from sparkform.resources.gateway.host import haproxy, process
from sparkform.resources.units.host.starts import read_start
from sparkform.resources.units.host.traffic import fit_version
from sparkform.resources.units.records import Version, read_records


def admit() -> dict[str, Version]:
    """Open each route that has a unit fit for it, and close the others. Give those, by route."""
    if not haproxy.CONTROL.exists():
        return {}
    with exclusively(GATEWAY / "admit.lock"):
        records, fit = read_records(), {}
        for unit, state in process_states(*records).items():
            version = fit_version(records[unit], state, read_start(unit))
            if version and version.takes_requests:
                fit[haproxy.route_of(version.called)] = version
        commands = []
        for server in (name for name in haproxy.servers() if name.endswith("/engine")):
            route = server.removeprefix("serve_").removesuffix("/engine")
            if version := fit.get(route):
                key = read_key(version.secrets.get(API_KEY))
                commands += haproxy.opening(route, version.port, key)
            else:
                commands.append(f"disable server {server}")
        haproxy.command(*commands)
    return fit


def follow_interfaces() -> None:
    process.follow(waits=True)


class Usage(Data):
    """Of one run of a unit. It outlasts a reload, after which HAProxy counts from nothing."""

    invocation: str = ""
    # On the monotonic clock.
    last: float = 0
    is_busy: bool = False


def following(earlier: Usage, invocation: str, figures: Mapping[str, str], now: float) -> Usage:
    is_busy, since = figures.get("scur", "0") != "0", int(figures.get("lastsess") or -1)
    if is_busy or earlier.is_busy or earlier.invocation != invocation:
        return Usage(invocation, now, is_busy)
    return replace(earlier, last=max(earlier.last, now - since if since >= 0 else 0))


def usage_of(versions: Iterable[Version]) -> dict[str, Usage]:
    found, versions = {}, list(versions)
    servers = haproxy.servers() if versions else {}
    for version in versions:
        path, unit = GATEWAY / f"{version.unit}.json", version.unit
        figures = servers.get(haproxy.engine_of(haproxy.route_of(version.called)), {})
        earlier, now = read_note(Usage, path), time.monotonic()
        found[unit] = following(earlier, read_start(unit).invocation, figures, now)
        write_note(path, encode(found[unit]))
    return found


def by_last_use(versions: Iterable[Version]) -> list[str]:
    """Give their units, the least recently used first."""
    usage = usage_of(versions)
    return sorted(usage, key=lambda unit: (usage[unit].is_busy, usage[unit].last))
