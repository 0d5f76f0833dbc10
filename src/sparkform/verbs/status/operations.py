"""Gather what `sparkform status` shows of a host."""

from collections.abc import Iterator

from sparkform.agent.paths import GATEWAY_UNIT
from sparkform.agent.protocol import encode
from sparkform.agent.records import Applied
from sparkform.fleet.node import Node
from sparkform.resources.content.docker import plan as docker
from sparkform.resources.content.docker.facts import ReadCdi
from sparkform.resources.content.images.desired import images_of
from sparkform.resources.content.images.plan import query as images_query
from sparkform.resources.firewall.operations import group_faults, url_faults
from sparkform.resources.gateway.facts import ReadGateway
from sparkform.resources.gateway.keys.operations import fleet_keys, with_hashes
from sparkform.resources.gateway.operations import see
from sparkform.resources.gateway.plan import expiry_of, faults_of
from sparkform.resources.guards import plan as guards
from sparkform.resources.machine.links import plan as links
from sparkform.resources.machine.ownership.facts import ReadOwnership
from sparkform.resources.machine.ownership.operations import is_behind, plan_ownership
from sparkform.resources.machine.ownership.plan import departed
from sparkform.resources.machine.packages.plan import query as packages_query
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.machine.system import plan as system
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.operations import set_aside_line
from sparkform.resources.workloads.apps.plan import read_volumes
from sparkform.resources.workloads.kind import kind_of
from sparkform.resources.workloads.managed.kind import redeploy
from sparkform.resources.workloads.managed.plan import orphans, plan_as_recorded
from sparkform.resources.workloads.operations import read_workloads
from sparkform.resources.workloads.plan import plan
from sparkform.resources.workloads.services.mods.plan import preparations
from sparkform.resources.workloads.states import APPLY
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.operation import Changes, operation
from sparkform.runtime.remote import Remote, here
from sparkform.spec import BadInput, Problem
from sparkform.spec.load import fleet_folder
from sparkform.spec.problems import Invalid
from sparkform.verbs.live.facts import ReadLoads
from sparkform.verbs.preflight import plan as preflight
from sparkform.verbs.preflight.operations import (
    expect_every_role,
    read_host,
    read_with_every_role,
)
from sparkform.verbs.status import diagnosis, workloads
from sparkform.verbs.status.facts import ReadVitals, Vitals
from sparkform.verbs.status.host import Describe
from sparkform.verbs.status.report import Finding, HostStatus, LastApplied, LinkStatus, MemoryUse
from sparkform.verbs.updates.facts import ReadBoot

Fault = Invalid | Problem
_CATCH_UP = "first bring this checkout's files and keys up to date; then see whether this remains"


@operation
def report_status(node: Node) -> Changes[None]:
    expect_every_role(node, here())
    remote, gpu = here(), node.spec.uses_gpu
    found = read_host(node, remote)
    platform, units = found.platform, found.units
    node = found.owners.fitted(node, platform)
    shown = workloads.shown(node, units)
    enabled, asks_gpu = [one for one in shown if one.is_enabled], gpu and not platform.gpu_hang
    reading = ReadVitals(asks_gpu, {one.unit: one.cgroup for one in enabled}, diagnosis.pings(node))
    probes = filter(None, (kind_of(one).probe(one) for one in enabled))
    loading = ReadLoads([kind_of(one).load(one) for one in enabled], asks_gpu)
    # The loads come before the probes, which are requests too.
    remote.read_ahead(loading, reading, booting := ReadBoot(gpu, asks_gpu), *probes)
    loads = remote.read(loading)
    vitals, boot = remote.read(reading), remote.read(booting)
    wiring = remote.read(links.query(node))
    states = [(one, workloads.state_of(one, units, vitals, loads, remote.read)) for one in shown]
    for folder in read_volumes(node, remote.read).set_aside:
        remote.warn(set_aside_line(folder))
    link_faults = {
        i: diagnosis.of_link(node, i, wiring, vitals) for i in node.fleet.links_of(node.name)
    }
    faults: list[Fault] = [
        *preflight.plan(node, found).problems,
        *diagnosis.of_system(node, platform, boot, vitals),
        *system.faults(node, remote.read(system.query(node))),
        *diagnosis.of_memory(node, platform, vitals),
        *diagnosis.of_files(node, found),
        *_docker_faults(node, remote, platform.profile),
        *(fault for of_link in link_faults.values() for fault in of_link),
        *(fault for _, fault in (*group_faults(node), *url_faults(node))),
        *(state.fault for _, state in states if state.fault),
        *_gateway_faults(node, remote, units),
        *_boot_faults(node, remote, vitals),
        *_ownership_faults(node, remote),
        *_key_faults(node),
        *_drift(node, remote, found),
        *orphans(found.owners, fleet_folder(node.fleet.inventory)),
    ]
    # To apply these files would undo what they lack.
    is_stale = is_behind(node) or fleet_keys(node).errors[node.name]
    cures = {APPLY: _CATCH_UP} if is_stale else {}
    findings = dict.fromkeys((_placed(f), cures.get(f.fix, f.fix)) for f in faults)
    total, hostname = platform.meminfo["MemTotal"], remote.run.hostname(node)
    claimed = sum(found.owners.budget(node, platform).counted.values())
    claimed += sum(loan.claim for loan in units.loans)
    interfaces = remote.read(ReadGateway()).interfaces if node.spec.gateway else {}
    status = HostStatus(
        platform=platform.versions,
        reboot_pending=boot.wants_reboot or boot.awaits_reboot,
        memory=MemoryUse(total, total - platform.meminfo["MemAvailable"], claimed),
        disk_free=found.stored.disk.free,
        links=[
            LinkStatus([host for host in node.fleet.links[i].hosts if host != node.name], not fault)
            for i, fault in link_faults.items()
        ],
        services=[
            workloads.row_of(one, state, hostname, interfaces, units, loads)
            for one, state in states
        ],
        problems=[Finding(*pair) for pair in findings],
        applied=_last_applied(remote.read(ReadOwnership()).record.applied),
    )
    remote.run.report(node.name).findings = encode(status)
    yield from ()


@operation
def report_details(node: Node) -> Changes[None]:
    """Add what `status --report` needs, after `report_status`."""
    remote = here()
    report, platform = remote.run.report(node.name), read_host(node, remote).platform
    facts = {"identity": platform.identity, "profile": platform.profile}
    told = report.findings | encode(facts) | {"meminfo": platform.meminfo}
    report.details = remote.read(Describe(told, node.spec.uses_gpu and not platform.gpu_hang))
    yield from ()


def _gateway_faults(node: Node, remote: Remote, units: UnitFacts) -> Iterator[Fault]:
    if gateway := node.spec.gateway:
        seen = read_hosts(node, node.fleet.gateways, see)
        if (end := expiry_of(seen[node.name].gateway)) and not end.is_past:
            remote.warn(str(end.fault))
        yield from faults_of(node, with_hashes(node, gateway), seen)
    elif GATEWAY_UNIT in units.records:
        yield Invalid("it has a gateway that is no longer declared", APPLY)


def _boot_faults(node: Node, remote: Remote, vitals: Vitals) -> Iterator[Fault]:
    """Find what every unit relies on, and would miss at its next start."""
    found = remote.read(guards.QUERY)
    has_earlyoom = "earlyoom" in remote.read(packages_query(node)).installed
    for step in guards.plan(node, found, has_earlyoom).steps if found.has_units else ():
        yield from (
            Invalid(f"its units need a step that has not been taken: {line}", APPLY)
            for line in step.lines
        )
    for unit, library in vitals.lost_libraries.items():
        cause = f"{unit} cannot start again, since the system has no {library}"
        yield Invalid(cause, "install the package that has it")


def _ownership_faults(node: Node, remote: Remote) -> Iterator[Fault]:
    found = remote.read(ReadOwnership())
    yield from plan_ownership(node, look=read_with_every_role).problems
    yield from departed(node, found).values()


def _key_faults(node: Node) -> Iterator[Fault]:
    """The first host that was read speaks for those that were not."""
    if is_behind(node):
        return
    keys = fleet_keys(node)
    yield from keys.plan(node.name).problems
    yield from (f for host, f in keys.still_taken() if node.name == (host or min(keys.found)))
    for warning in keys.departures(node.name):
        here().warn(warning)


def _last_applied(last: Applied | None) -> LastApplied | None:
    if not last:
        return None
    return LastApplied(last.by, last.at, last.inventory, last.commit or None, sorted(last.edits))


def _placed(fault: Fault) -> str:
    place = str(fault.place) if isinstance(fault, Problem) else ""
    return f"{place}: {fault.cause}" if place else fault.cause


def _docker_faults(node: Node, remote: Remote, profile: Profile) -> Iterator[Fault]:
    if not (images := images_of(node)):
        return
    found = remote.read(images_query(node))
    cdi = remote.read(ReadCdi()) if docker.needs_gpu(node) else None
    yield from docker.plan(node, profile.machine, {node.name: found}, cdi).problems
    if not found.answers:
        yield Invalid("its Docker does not answer", APPLY)
        return
    if cdi and cdi.fault:
        yield Invalid(f"containers cannot rely on the CDI spec: {cdi.fault}", APPLY)
    for image in images:
        if image.pin and image.tag() not in found.images:
            yield Invalid(f"the image {image.name} is not there", APPLY)
    for member, wanted in preparations(node, profile, found.fingerprints):
        if wanted.tag not in found.images:
            yield Invalid(f"the image of {member.label} lacks {wanted.contents}", APPLY)


def _drift(node: Node, remote: Remote, found: preflight.HostFacts) -> Iterator[Fault]:
    for unit, why in plan_as_recorded(found.owners, found.units).drift().items():
        cure = redeploy(found.owners.recorded[unit])
        yield Invalid(f"{unit} is not as declared: {why}", cure)
    if node.spec.uses_gpu and not found.platform.profile.gpu:
        return
    try:
        made = plan(node, read_workloads(node, remote), found.owners, remote.read)
    except BadInput as error:
        yield from error.problems
        return
    for unit, why in made.drift().items():
        yield Invalid(f"{unit} is not as declared: {why}", APPLY)
