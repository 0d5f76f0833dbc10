"""Ask systemd about units."""

from functools import cache

from sparkform.agent.system import run

# systemd's own properties, by their names.
UnitState = dict[str, str]
JOB_PREFIX = "sparkform.job."
STARTING = "start-pre", "start", "start-post"
_PROPERTIES = "Id,ActiveState,SubState,InvocationID,MainPID,Job,FragmentPath,NRestarts"
_FILE_PROPERTIES = "UnitFileState,NeedDaemonReload,DropInPaths"


def unit_state(unit: str) -> UnitState:
    return next(iter(process_states(unit).values()))


def process_states(*units: str) -> dict[str, UnitState]:
    """Leave out the state of their files, which is slow to find."""
    return unit_states(*units, properties=_PROPERTIES)


def unit_states(
    *units: str, properties: str = f"{_PROPERTIES},{_FILE_PROPERTIES}"
) -> dict[str, UnitState]:
    """A pattern finds only the units that are loaded."""
    shown = run("systemctl", "show", f"--property={properties}", *units).stdout if units else ""
    blocks = (block.splitlines() for block in shown.split("\n\n") if "=" in block)
    states = (dict(line.split("=", 1) for line in block if "=" in line) for block in blocks)
    return {state["Id"]: state for state in states}


@cache
def inspected_units() -> dict[str, UnitState]:
    """sparkform's own and earlyoom. systemctl is slow, so the queries of one command share this."""
    return unit_states("sparkform*.service", "sparkform.watch.timer", "earlyoom.service")


def running_jobs() -> list[str]:
    return [
        unit.removeprefix(JOB_PREFIX).removesuffix(".service")
        for unit, state in inspected_units().items()
        if unit.startswith(JOB_PREFIX) and state["ActiveState"] == "active"
    ]


def is_up(unit: str) -> bool:
    return shows_up(unit_state(unit))


def shows_up(state: UnitState) -> bool:
    return state["ActiveState"] not in ("inactive", "failed") or bool(state.get("Job"))


def has_died(state: UnitState) -> bool:
    return state["ActiveState"] == "failed" or "auto-restart" in state["SubState"]
