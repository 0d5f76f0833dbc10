"""Open HAProxy's routes to the units that are fit for requests, and read how each is used.

Use is by HAProxy's own count, which health checks, scrapes and sparkform's questions miss.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from sparkform.agent.network import read_key
from sparkform.agent.paths import API_KEY, GATEWAY
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import read_note
from sparkform.agent.system import exclusively, write_note
from sparkform.agent.systemd import STARTING, UnitState, has_died, process_states, shows_up
from sparkform.resources.gateway.host import haproxy, process
from sparkform.resources.units.host.failed_loads import failed_loads
from sparkform.resources.units.host.loans import current_pauses
from sparkform.resources.units.host.recovery import UNFINISHED
from sparkform.resources.units.host.starts import Start, read_start
from sparkform.resources.units.host.traffic import fit_version, is_fit
from sparkform.resources.units.records import Record, Version, read_records

ANSWERING, LOADING, ASLEEP, PAUSED, FAILED = "answering", "loading", "asleep", "paused", "failed"
STATES = ANSWERING, LOADING, ASLEEP, PAUSED, FAILED
# The longest that a swap waits for the queue of the model that must make room.
_QUEUE_SECONDS = 120


def admit() -> dict[str, Version]:
    """Open each route that has a unit fit for it, and close the others. Give those, by route."""
    if not haproxy.CONTROL.exists():
        return {}
    with exclusively(GATEWAY / "admit.lock"):
        servers = haproxy.servers()
        fit, found = _look(servers)
        listed = ",".join(f"{haproxy.route_of(alias)}={state}" for alias, state in found.items())
        commands = []
        for server in (name for name in servers if name.endswith("/engine")):
            route = server.removeprefix("serve_").removesuffix("/engine")
            if version := fit.get(route):
                key = read_key(version.secrets.get(API_KEY))
                commands += haproxy.opening(route, version.port, key)
            else:
                commands.append(f"disable server {server}")
        haproxy.command(*commands, f"set map {haproxy.OWN_STATES} states {listed or '-'}")
    return fit


def states() -> dict[str, str]:
    """Give one of `STATES` for each model of this host, by its alias."""
    return _look(haproxy.servers())[1]


def _look(servers: Mapping[str, Mapping[str, str]]) -> tuple[dict[str, Version], dict[str, str]]:
    records, pauses, is_changing = read_records(), current_pauses(), UNFINISHED.exists()
    fit, found = {}, {}
    # Before the states: a drain's note goes once its unit has stopped, which would look fit again.
    starts = {unit: read_start(unit) for unit in records}
    for unit, state in process_states(*records).items():
        record, start = records[unit], starts[unit]
        if (version := fit_version(record, state, start)) and version.takes_requests:
            fit[route := haproxy.route_of(version.called)] = version
            is_down = servers.get(haproxy.engine_of(route), {}).get("status") == "DOWN"
            found[version.called] = FAILED if is_down else ANSWERING
        for one in filter(None, (record.kept, record.trial)):
            if one.takes_requests and one.called not in found:
                found[one.called] = (
                    PAUSED
                    if one.is_paused(pauses)
                    else unfit_state(record, state, start, failed_loads(one).count, is_changing)
                )
    return fit, found


def unfit_state(
    record: Record, state: UnitState, start: Start, failed_wakes: int, is_changing: bool
) -> str:
    """One that keeps failing stays `failed` while it is tried again, so that an alert holds."""
    if record.trial:
        return LOADING
    is_retried = state["SubState"] in STARTING and start.failed_loads
    if record.doubt or has_died(state) or is_retried or failed_wakes:
        return FAILED
    if shows_up(state):
        return LOADING
    if record.current and record.current.is_on_demand:
        return ASLEEP
    return LOADING if is_changing else FAILED


def wait_for_queue(version: Version, is_wanted: Callable[[], bool]) -> None:
    """Let those that wait for it now reach it, or two busy models would swap at each request."""
    route, deadline = haproxy.route_of(version.called), time.monotonic() + _QUEUE_SECONDS
    load = haproxy.load_of(route, haproxy.servers())
    last = load.passed + load.waiting
    while load.waiting and load.passed < last and time.monotonic() < deadline:
        if not (is_wanted() and is_fit(version.unit)):
            return
        time.sleep(0.2)
        load = haproxy.load_of(route, haproxy.servers())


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
