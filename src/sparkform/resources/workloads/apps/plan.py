"""Work out whose data each of a host's apps takes over."""

from collections.abc import Collection, Iterator

from sparkform.fleet.node import Node
from sparkform.fleet.workload import service_unit
from sparkform.resources.units.host.data import FindLackOfRoom, Handover
from sparkform.resources.units.host.ledger import sources
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.apps.desired import HostedApp, apps_of
from sparkform.resources.workloads.apps.facts import ReadVolumes, VolumeFacts
from sparkform.resources.workloads.apps.handover import handovers
from sparkform.resources.workloads.states import Read
from sparkform.spec import Problem


def volume_queries(node: Node) -> list[ReadVolumes]:
    has_volumes = any(app.spec.volumes for app in apps_of(node))
    return [ReadVolumes(node.spec.storage)] if has_volumes else []


def read_volumes(node: Node, read: Read) -> VolumeFacts:
    return next(map(read, volume_queries(node)), VolumeFacts())


def hand_data_on(
    node: Node, made: UnitPlan, found: VolumeFacts, accepted: Collection[str]
) -> Iterator[Problem]:
    """Complete a plan that has let go of what is not wanted, and give what is in doubt."""
    wanted = [one for one in made.wanted.values() if one.kind == HostedApp.kind]
    decided = handovers(wanted, parked_apps(node), made.found, found, accepted)
    for app in wanted:
        handover = decided.chosen.get(app.service, Handover())
        _plan_handover(made, app, handover, found)
    for unit in list(made.remove):
        if (old := made.found.records[unit].current) and old.service in decided.awaited:
            made.remove.remove(unit)
        elif old and old.data and Handover(old.service) not in decided.chosen.values():
            folder = old.data_folders[0].parent
            made.warnings.append(f"the volumes of {old.service} stay in {folder}")
    for name, fault in decided.refused.items():
        yield node.fleet.problem(fault, *HostedApp(node, name).at)


def parked_apps(node: Node) -> set[str]:
    return node.spec.apps.keys() - node.spec.enabled_apps.keys()


def room_queries(made: UnitPlan) -> Iterator[FindLackOfRoom]:
    for version in (made.wanted[unit] for unit in made.start if made.wanted[unit].data):
        yield FindLackOfRoom(version, made.handovers.get(version.unit, Handover()))


def _plan_handover(made: UnitPlan, app: Version, handover: Handover, found: VolumeFacts) -> None:
    unit, reasons = app.unit, []
    if handover.is_accepted:
        reasons.append("its folders are accepted as they are")
    elif handover.predecessor:
        reasons.append(f"takes over from {handover.predecessor}")
        if made.retiring.pop(former := service_unit(handover.predecessor), None):
            made.remove.append(former)
    if reasons:
        made.handovers[unit] = handover
        made.repair.pop(unit, None)
        made.start[unit] = ", and ".join(filter(None, [made.start.get(unit), *reasons]))
    continued = sources(app, found.volumes, handover.predecessor) if unit in made.start else {}
    for folder, volume in continued.items():
        if volume.folder != folder:
            fate = "is not used" if handover.is_accepted else f"is copied to {folder}"
            made.warnings.append(f"{volume.folder} {fate}, and stays until `sparkform prune`")
