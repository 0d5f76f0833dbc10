"""Check, before a host changes, that each of its apps would start on the right data."""

from collections.abc import Iterator

from sparkform.fleet.node import Node
from sparkform.fleet.workload import service_unit
from sparkform.resources.machine.ownership.facts import ReadOwnership
from sparkform.resources.machine.ownership.plan import departed
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.ledger import sources
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.apps import moves
from sparkform.resources.workloads.apps.desired import HostedApp, apps_of, version_of
from sparkform.resources.workloads.apps.facts import ReadLastWrite, ReadVolumes, VolumeFacts
from sparkform.resources.workloads.apps.handover import handovers
from sparkform.resources.workloads.apps.plan import parked_apps, read_volumes
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.remote import Remote, remote_of
from sparkform.spec import Problem
from sparkform.spec.problems import Invalid


def data_problems(node: Node, remote: Remote, profile: Profile, units: UnitFacts) -> list[Problem]:
    found, accepted = read_volumes(node, remote.read), remote.run.accepted_data
    wanted = [version_of(app, profile) for app in apps_of(node)]
    made = handovers(wanted, parked_apps(node), units, found, accepted)
    for app in wanted:
        is_new = app.data and not units.record(app.unit).current
        if is_new and not (app.service in made.chosen or units.is_paused(app.service)):
            for fault in _moves(app, node, remote, found):
                made.refused.setdefault(app.service, fault)
    return [node.fleet.problem(f, *HostedApp(node, n).at) for n, f in made.refused.items()]


def _moves(app: Version, node: Node, remote: Remote, found: VolumeFacts) -> Iterator[Invalid]:
    fleet, own = node.fleet, sources(app, found.volumes)
    others = [n for n, host in fleet.hosts.items() if app.service not in host.enabled_apps]
    seen = read_hosts(node, others, _read_any_volumes)
    for host in (host for host in others if host in seen):
        theirs = remote_of(remote.run.hosts()[host])
        for folder, volume in moves.left_behind(app, fleet, host, seen[host]):
            start = own[folder].folder if folder in own else folder
            written = theirs.read(ReadLastWrite(volume.folder, service_unit(volume.app)))
            if volume.folder in seen[host].absent or remote.read(ReadLastWrite(start)) < written:
                yield moves.moved_without(app, node.name, start, host, volume)
    gone = departed(node, remote.read(ReadOwnership()))
    if unseen := sorted({*others, *gone} - seen.keys()):
        yield moves.unseen(app, node.name, unseen)


def _read_any_volumes(node: Node, remote: Remote) -> VolumeFacts:
    return remote.read(ReadVolumes(node.spec.storage))
