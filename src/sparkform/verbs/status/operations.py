"""Gather what `sparkform status` shows of a host."""

from collections.abc import Iterator

from sparkform.agent.paths import API_KEY, GATEWAY_UNIT
from sparkform.agent.protocol import encode
from sparkform.fleet.node import Node, service_unit
from sparkform.resources.content.images.desired import images_of
from sparkform.resources.content.images.plan import query as images_query
from sparkform.resources.content.mods.plan import preparations
from sparkform.resources.firewall.operations import group_faults, url_faults
from sparkform.resources.gateway.endpoints import url_of as gateway_url
from sparkform.resources.gateway.operations import see
from sparkform.resources.gateway.plan import expiry_of, faults_of
from sparkform.resources.guards import plan as guards
from sparkform.resources.machine.docker import plan as docker
from sparkform.resources.machine.docker.facts import ReadCdi
from sparkform.resources.machine.links import plan as links
from sparkform.resources.machine.ownership.facts import ReadOwnership
from sparkform.resources.machine.ownership.operations import plan_ownership
from sparkform.resources.machine.ownership.plan import departed
from sparkform.resources.machine.packages.plan import query as packages_query
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.machine.system import plan as system
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.probe import Probe, probe_of
from sparkform.resources.units.operations import set_aside_line
from sparkform.resources.units.records import Record
from sparkform.resources.workloads.apps.desired import HostedApp, apps_of
from sparkform.resources.workloads.apps.host.container import ReadOverrun
from sparkform.resources.workloads.apps.host.network import ExamineApp, ReachGateway
from sparkform.resources.workloads.apps.operations import read_volumes
from sparkform.resources.workloads.managed.plan import orphans, plan_as_recorded
from sparkform.resources.workloads.services import plan as services
from sparkform.resources.workloads.services.desired import cache_query, drafted_query, exam_of
from sparkform.resources.workloads.services.endpoints import origin_of, url_of
from sparkform.resources.workloads.services.host.checkup import Checkup
from sparkform.resources.workloads.services.operations import read_services
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.operation import Changes, operation
from sparkform.runtime.remote import Remote, here
from sparkform.spec import BadInput, Problem
from sparkform.spec.load import fleet_folder
from sparkform.spec.problems import Invalid
from sparkform.verbs.preflight import plan as preflight
from sparkform.verbs.preflight.operations import (
    expect_every_role,
    read_host,
    read_with_every_role,
)
from sparkform.verbs.status import diagnosis, states
from sparkform.verbs.status.diagnosis import APPLY
from sparkform.verbs.status.facts import ReadVitals, Vitals
from sparkform.verbs.status.host import Describe
from sparkform.verbs.status.states import State
from sparkform.verbs.updates.facts import ReadBoot

Fault = Invalid | Problem


@operation
def report_status(node: Node) -> Changes[None]:
    expect_every_role(node, here())
    remote, gpu = here(), node.spec.uses_gpu
    found = read_host(node, remote)
    platform, units, managed = found.platform, found.units, found.owners.recorded
    node = found.owners.fitted(node, platform)
    cgroups = {member.unit: member.cgroup for member in node.members} | {u: u for u in managed}
    cgroups |= {GATEWAY_UNIT: GATEWAY_UNIT} if node.spec.gateway else {}
    cgroups |= {app.unit: app.cgroup for app in apps_of(node)}
    asks_gpu = gpu and not platform.gpu_hang
    reading, booting = ReadVitals(asks_gpu, cgroups, diagnosis.pings(node)), ReadBoot(gpu, asks_gpu)
    asks = {m.unit: Checkup(m.unit, exam_of(m)) for m in node.members if not m.is_worker}
    probes = {unit: probe_of(one) for unit, one in managed.items()}
    remote.read_ahead(reading, booting, *asks.values(), *probes.values())
    vitals, boot = remote.read(reading), remote.read(booting)
    wiring = remote.read(links.query(node))

    rows: list[tuple[str, str | None, State]] = []
    hostname = remote.run.hostname(node)
    shared_url, gateway_faults = None, list[Fault]()
    if gateway := node.spec.gateway:
        seen = read_hosts(node, node.fleet.gateways, see)
        own, gateway_faults = seen[node.name].gateway, list(faults_of(node, gateway, seen))
        if (end := expiry_of(own)) and not end.is_past:
            remote.warn(str(end.fault))
        shared_url = gateway_url(node, gateway, own.interfaces.get(gateway.listen) or hostname)
        state = states.of_gateway(gateway.port, units, vitals.logs[GATEWAY_UNIT], bool(own.running))
        rows.append(("gateway", shared_url, state))
    elif GATEWAY_UNIT in units.records:
        gateway_faults = [Invalid("it has a gateway that is no longer declared", APPLY)]
    for member in node.members:
        condition = None if member.is_worker else remote.read(asks[member.unit])
        url = None if member.is_worker else url_of(member, hostname)
        url = shared_url if member.service.is_on_demand else url
        state = states.of_service(member, units, vitals, condition)
        current = units.records.get(member.unit, Record()).current
        if current and member.service.task == "chat" and state.word in ("answering", "busy"):
            reading_cache = cache_query(member, current.secrets.get(API_KEY))
            state = states.with_cache_use(state, member, remote.read(reading_cache))
        if current and state.word in ("answering", "senseless"):
            query = drafted_query(member, current.secrets.get(API_KEY), asks=True)
            state = states.with_drafting(state, member, remote.read(query))
        rows.append((member.label, url, state))
    for app in apps_of(node):
        url = origin_of(node, app.spec, hostname) if app.spec.port else None
        rows.append((app.name, url, _state_of_app(app, remote, units, vitals)))
    for folder in read_volumes(node, remote).set_aside:
        remote.warn(set_aside_line(folder))
    enabled = {name for _, name in node.spec.workloads}
    for name in (n for n in (*node.spec.services, *node.spec.apps) if n not in enabled):
        is_up = units.state(service_unit(name))["ActiveState"] == "active"
        rows.append((name, None, State("running" if is_up else "parked")))
    for unit, one in managed.items():
        state = states.of_managed(one, units, vitals.logs[unit], remote.read(probes[unit]))
        rows.append((one.service, None, state))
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
        *(state.fault for *_, state in rows if state.fault),
        *gateway_faults,
        *_boot_faults(node, remote, vitals),
        *_ownership_faults(node, remote),
        *_drift(node, remote, found),
        *orphans(found.owners, fleet_folder(node.fleet.inventory)),
    ]
    remote.run.report(node.name).findings = {
        "platform": platform.versions,
        "reboot_pending": boot.wants_reboot or boot.awaits_reboot,
        "memory": {
            "total": platform.meminfo["MemTotal"],
            "used": platform.meminfo["MemTotal"] - platform.meminfo["MemAvailable"],
            "claimed": sum(found.owners.budget(node, platform).counted.values()),
        },
        "disk_free": found.stored.disk.free,
        "links": [
            {"peers": [h for h in node.fleet.links[i].hosts if h != node.name], "up": not of_link}
            for i, of_link in link_faults.items()
        ],
        "services": [
            {"name": name, "state": state.word, "url": url, "next_try": state.next_try}
            | {"acceptance": state.acceptance, "cached": state.cached, "advice": state.advice}
            for name, url, state in rows
        ],
        "problems": [
            {"problem": cause, "cure": fix}
            for cause, fix in dict.fromkeys((_placed(fault), fault.fix) for fault in faults)
        ],
    }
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


def _state_of_app(app: HostedApp, remote: Remote, units: UnitFacts, vitals: Vitals) -> State:
    spec, gateway = app.spec, app.node.spec.gateway
    lack = remote.read(Probe(app.unit, spec.port or 0, spec.health, app.cgroup))
    fault = lack and f"has not {lack}"
    if not fault and spec.uses_gateway and gateway:
        fault = remote.read(ExamineApp(app.unit, ReachGateway(gateway.port))).failure
    return states.of_app(
        app, units, vitals.logs[app.unit], fault, remote.read(ReadOverrun(app.unit))
    )


def _boot_faults(node: Node, remote: Remote, vitals: Vitals) -> Iterator[Fault]:
    """Find what every unit relies on, and would miss at its next start."""
    found = remote.read(guards.QUERY)
    has_earlyoom = "earlyoom" in remote.read(packages_query(node)).installed
    for step in guards.plan(node, found, has_earlyoom).steps if found.has_units else ():
        yield from (
            Invalid(f"its units rely on a step that is due: {line}", APPLY) for line in step.lines
        )
    for unit, library in vitals.lost_libraries.items():
        cause = f"{unit} cannot start again, since the system has no {library}"
        yield Invalid(cause, "install the package that has it")


def _ownership_faults(node: Node, remote: Remote) -> Iterator[Fault]:
    found = remote.read(ReadOwnership())
    yield from plan_ownership(node, look=read_with_every_role).problems
    yield from departed(node, found).values()


def _placed(fault: Fault) -> str:
    """A cause such as "is less than..." is about its key."""
    if isinstance(fault, Problem) and fault.cause.startswith("is "):
        return f"{fault.place} {fault.cause}"
    return fault.cause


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
        cure = states.redeploy(found.owners.recorded[unit])
        yield Invalid(f"{unit} is not as declared: {why}", cure)
    if node.spec.uses_gpu and not found.platform.profile.gpu:
        return
    try:
        made = services.plan(node, read_services(node, remote), found.owners)
    except BadInput as error:
        yield from error.problems
        return
    for unit, why in made.drift().items():
        yield Invalid(f"{unit} is not as declared: {why}", APPLY)
