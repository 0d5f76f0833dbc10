"""Decide what must stop so that a version can start. Old and new never exceed the budget."""

from collections.abc import Iterable, Sequence

from sparkform.resources.units.records import Version


def fit_together(versions: Iterable[Version], capacity: int) -> bool:
    versions = list(versions)
    ports = [version.port for version in versions if version.port]
    return sum(version.claim for version in versions) <= capacity and len(set(ports)) == len(ports)


def must_stop(
    incoming: Sequence[Version],
    running: Sequence[Version],
    expendable: Sequence[str],
    capacity: int,
) -> list[str] | None:
    """Give the units to stop, taken in order from `expendable`; None if no choice makes room."""
    units, ports = {v.unit for v in incoming}, {v.port for v in incoming if v.port}
    left = {v.unit: v for v in running if v.unit not in units}
    stopped = [unit for unit in expendable if unit in left and left[unit].port in ports]
    others = [unit for unit in expendable if unit in left and unit not in stopped]
    while not fit_together(
        [*incoming, *(v for v in left.values() if v.unit not in stopped)], capacity
    ):
        if not others:
            return None
        stopped.append(others.pop(0))
    return stopped
