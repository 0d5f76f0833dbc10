"""Work out which of a host's recorded units a verb concerns."""

from collections.abc import Sequence
from dataclasses import replace

from sparkform.agent.records import Pause
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.plan import ASKED, HUNG, UnitPlan
from sparkform.resources.units.records import kept_versions


def plan_restart(name: str, host: str, found: UnitFacts, capacity: int) -> UnitPlan:
    """Each restarts in the version that last answered."""
    made, (head, _, service) = UnitPlan(found, capacity), name.rpartition("/")
    named = [one for one in kept_versions(found.records) if one.service == service]
    # A service may have the gateway's name.
    for version in [one for one in named if not one.is_essential] or named:
        if head not in ("", next(iter(version.group), host)):
            continue
        made.wanted[unit := version.unit], made.labels[unit] = version, service
        if version.is_paused(found.pauses):
            made.warnings.append(f"{service} is paused, and stays so")
        elif found.is_asleep(unit):
            made.warnings.append(f"{service} is asleep, so its next request starts it anew")
        else:
            made.start[unit] = HUNG if unit in found.hung else ASKED
    return made


def plan_stops(found: UnitFacts, pauses: Sequence[Pause], are_workers: bool) -> UnitPlan:
    made = UnitPlan(replace(found, pauses=list(pauses)), 0)
    for version in (record.latest for record in found.records.values() if not record.parked):
        if version and version.is_worker == are_workers and version.is_paused(pauses):
            made.want(version, version.service)
    made.deferred = {}
    return made


def still_paused(service: str, staying: Sequence[Pause]) -> list[str]:
    """Say what a resume of a service, or with none of a host, leaves paused."""
    concerned = (pause for pause in staying if not service or pause.service in (None, service))
    return [
        f"{pause.service} {pause.terms}"
        if pause.job
        else f"{service or pause.service} stays paused until "
        f"`sparkform resume {pause.host or pause.service}`"
        for pause in concerned
        if service or pause.service
    ]


def described(pause: Pause) -> str:
    return pause.service or "the host"
