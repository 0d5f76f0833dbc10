"""Gather what `sparkform status` shows of a host."""

from collections.abc import Iterator
from contextlib import suppress

from sparkform.engines.placement import API_KEY
from sparkform.fleet.node import Member, Node
from sparkform.resources.docker import plan as docker
from sparkform.resources.docker.facts import ReadCdi
from sparkform.resources.images.desired import images_of
from sparkform.resources.images.plan import query as images_query
from sparkform.resources.links import plan as links
from sparkform.resources.managed_units.plan import plan_as_recorded
from sparkform.resources.preflight import plan as preflight
from sparkform.resources.preflight.operations import expect_every_role, read_host
from sparkform.resources.services import plan as services
from sparkform.resources.services.endpoints import url_of
from sparkform.resources.services.host.health_request import Ask
from sparkform.resources.services.operations import read_services
from sparkform.resources.status import diagnosis
from sparkform.resources.status.diagnosis import APPLY
from sparkform.resources.status.facts import ReadVitals
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.probe import Probe
from sparkform.resources.updates.facts import ReadBoot
from sparkform.runtime.operation import Changes, operation
from sparkform.runtime.remote import Remote, here
from sparkform.runtime.run import Refusal
from sparkform.spec import BadInput, Problem
from sparkform.spec.problems import Invalid

Fault = Invalid | Problem
# A server that takes longer is busy, which is no fault.
_ANSWER_SECONDS = 10


@operation
def report_status(node: Node) -> Changes[None]:
    expect_every_role(node)
    remote, gpu = here(), node.spec.uses_gpu
    found = read_host(node, remote)
    platform, units, managed = found.platform, found.units, found.owners.recorded
    cgroups = {member.unit: member.cgroup for member in node.members} | {u: u for u in managed}
    reading = ReadVitals(gpu, cgroups, diagnosis.pings(node))
    asks = {m.unit: _ask(m, units) for m in node.members if not m.is_worker}
    probes = {unit: Probe(unit, one.port, one.health) for unit, one in managed.items()}
    remote.read_ahead(reading, ReadBoot(gpu), *asks.values(), *probes.values())
    vitals, boot = remote.read(reading), remote.read(ReadBoot(gpu))
    wiring = remote.read(links.query(node))

    rows = []
    for member in node.members:
        reply = None
        # Its key's file may be gone, which shows as drift.
        with suppress(Refusal, KeyError):
            reply = remote.read(asks[member.unit])
        url = None if member.is_worker else url_of(member)
        rows.append((member.label, url, *diagnosis.of_service(member, units, vitals, reply)))
    for unit, one in managed.items():
        state = diagnosis.of_managed(one, units, remote.read(probes[unit]))
        rows.append((one.service, None, *state))
    link_faults = {
        i: diagnosis.of_link(node, i, wiring, vitals) for i in node.fleet.links_of(node.name)
    }
    faults: list[Fault] = [
        *preflight.plan(node, found).problems,
        *diagnosis.of_system(node, platform, boot, vitals),
        *diagnosis.of_memory(node, platform, vitals),
        *diagnosis.of_files(node, found),
        *_docker_faults(node, remote, platform.profile.machine),
        *(fault for of_link in link_faults.values() for fault in of_link),
        *(fault for *_, fault in rows if fault),
        *_drift(node, remote, found),
    ]
    remote.run.report(node.name).findings = {
        "platform": platform.versions,
        "reboot_pending": boot.wants_reboot or boot.awaits_reboot,
        "memory": {
            "total": platform.meminfo["MemTotal"],
            "used": platform.meminfo["MemTotal"] - platform.meminfo["MemAvailable"],
            "claimed": sum(c.total for c in found.owners.budget(node, platform).claims.values()),
        },
        "disk_free": found.stored.disk.free,
        "links": [
            {"peers": [h for h in node.fleet.links[i].hosts if h != node.name], "up": not of_link}
            for i, of_link in link_faults.items()
        ],
        "services": [{"name": name, "state": word, "url": url} for name, url, word, _ in rows],
        "problems": [
            {"problem": cause, "cure": fix}
            for cause, fix in dict.fromkeys((_placed(fault), fault.fix) for fault in faults)
        ],
    }
    yield from ()


def _ask(member: Member, units: UnitFacts) -> Ask:
    """The key stays in its file."""
    record = units.records.get(member.unit)
    key_file = record.latest.secrets.get(API_KEY) if record and record.latest else None
    return Ask(member.port, member.service.task, member.alias, None, key_file, _ANSWER_SECONDS)


def _placed(fault: Fault) -> str:
    """A cause such as "is less than..." is about its key."""
    if isinstance(fault, Problem) and fault.cause.startswith("is "):
        return f"{fault.place} {fault.cause}"
    return fault.cause


def _docker_faults(node: Node, remote: Remote, machine: str) -> Iterator[Fault]:
    if not (images := images_of(node)):
        return
    found = remote.read(images_query(node))
    cdi = remote.read(ReadCdi()) if docker.needs_gpu(node) else None
    yield from docker.plan(node, machine, {node.name: found}, cdi).problems
    if not found.answers:
        yield Invalid("its Docker does not answer", APPLY)
        return
    if cdi and cdi.fault:
        yield Invalid(f"containers cannot rely on the CDI spec: {cdi.fault}", APPLY)
    for image in images:
        if image.pin and image.tag() not in found.images:
            yield Invalid(f"the image {image.name} is not there", APPLY)


def _drift(node: Node, remote: Remote, found: preflight.HostFacts) -> Iterator[Fault]:
    for unit, why in plan_as_recorded(found.owners, found.units).drift().items():
        cure = diagnosis.redeploy(found.owners.recorded[unit])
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
