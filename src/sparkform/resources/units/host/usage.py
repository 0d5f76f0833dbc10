"""When each on-demand unit was last used, and whether its last load failed.

Use is by the gateway's own count, which health checks, scrapes and sparkform's questions miss.
"""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from sparkform.agent import haproxy
from sparkform.agent.paths import GATEWAY
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import read_note
from sparkform.agent.system import write_note
from sparkform.resources.units.host.starts import RESTS, read_start
from sparkform.resources.units.records import Version

# Each load can freeze a host, so these seconds follow those that fail.
_RESTS = 0, 10, *RESTS


class FailedLoads(Data):
    # systemd's id of the last. Any later start, as by a switch, ends the count.
    invocation: str = ""
    count: int = 0
    # On the monotonic clock.
    rests_until: float = 0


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


def failed_loads(version: Version) -> FailedLoads:
    found = read_note(FailedLoads, GATEWAY / f"{version.unit}.failed")
    return found if found.invocation == read_start(version.unit).invocation else FailedLoads()


def note_failed_load(version: Version, earlier: FailedLoads) -> None:
    until = time.monotonic() + _RESTS[min(earlier.count, len(_RESTS) - 1)]
    noted = FailedLoads(read_start(version.unit).invocation, earlier.count + 1, until)
    write_note(GATEWAY / f"{version.unit}.failed", encode(noted))
