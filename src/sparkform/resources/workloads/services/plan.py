"""Work out which of a host's services, workers and apps start, change in place, or go."""

from collections.abc import Collection, Mapping
from dataclasses import field
from functools import partial

from sparkform.agent.paths import GATEWAY_UNIT
from sparkform.fleet.budget import budget_of
from sparkform.fleet.node import Node, service_unit
from sparkform.resources.content.builds.facts import InstalledBuild
from sparkform.resources.content.images.desired import local_images
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import Version
from sparkform.resources.units.secret_files import choose_files
from sparkform.resources.workloads.apps.facts import VolumeFacts
from sparkform.resources.workloads.apps.plan import hand_data_on, want_apps
from sparkform.resources.workloads.managed.plan import OwnersUnits
from sparkform.resources.workloads.services.desired import exam_of, place, secrets_of, version_of
from sparkform.resources.workloads.services.endpoints import ASLEEP, PAUSED
from sparkform.spec import BadInput
from sparkform.spec.problems import Invalid


class ServiceFacts(UnitFacts):
    profile: Profile
    builds: dict[str, InstalledBuild]
    # By name, of the images that were built on the host.
    fingerprints: dict[str, str]
    volumes: VolumeFacts = field(default_factory=VolumeFacts)


def plan(
    node: Node, found: ServiceFacts, owners: OwnersUnits, accepted_data: Collection[str] = ()
) -> UnitPlan:
    """Raises BadInput for a service that the host cannot run."""
    made, problems = UnitPlan(found, budget_of(node, found.profile.memory).capacity), []
    for member in node.members:
        try:
            if member.service.image in set(local_images(node)) - found.fingerprints.keys():
                cause = f"the Docker of {node.name} does not show this image"
                raise Invalid(cause, "start Docker, or build the image there", at=("image",))
            secrets = choose_files(member.unit, secrets_of(member), found)
            placed = place(member, found.profile, found.builds, found.fingerprints, secrets.paths)
            made.want(version_of(member, placed), member.label, secrets)
            made.exams |= {} if member.is_worker else {member.unit: exam_of(member)}
        except Invalid as error:
            problems.append(node.fleet.problem(error, *member.at))
    problems += want_apps(node, made, found.profile, found.fingerprints)
    if problems:
        raise BadInput(problems)
    others = {*owners.recorded, *owners.staying, GATEWAY_UNIT}
    own = [unit for unit in found.records if unit not in others]
    parked = [service_unit(name) for name in (*node.spec.services, *node.spec.apps)]
    made.let_go(own, parked, partial(_successors, node))
    if doubts := list(hand_data_on(node, made, found.volumes, accepted_data)):
        raise BadInput(doubts)
    made.yielding = [unit for unit in owners.yielding if unit not in made.wanted]
    return made


def resting(made: UnitPlan) -> dict[str, str]:
    """Say, of each service and app that a switch leaves off, whether it is paused or asleep."""
    own = [version for version in made.wanted.values() if not version.is_worker]
    asleep = (one for one in own if one.unit not in made.start and made.found.is_asleep(one.unit))
    paused = (one for one in own if one.is_paused(made.found.pauses))
    return {one.service: ASLEEP for one in asleep} | {one.service: PAUSED for one in paused}


def _successors(node: Node, leaving: Version) -> dict[str, str]:
    """Find where else the fleet now has what leaves this host, by name or by alias."""
    if leaving.is_app:
        others = (host for host in node.fleet.hosts if host != node.name)
        homes = (host for host in others if leaving.service in node.fleet.hosts[host].enabled_apps)
        return dict.fromkeys(homes, leaving.unit)
    alias = leaving.settings.get("alias", leaving.service)
    return {
        host: service_unit(name)
        for host, spec in node.fleet.hosts.items()
        for name, service in spec.enabled_services.items()
        if name == leaving.service or (service.alias or name) == alias
        if host != node.name or leaving.is_worker
    }


def starts_in_step(
    own: UnitPlan, plans: Mapping[str, UnitPlan]
) -> tuple[dict[str, str], list[str]]:
    """Give what really starts, and why anything may not.

    A group switches only with all of its hosts, and its head restarts if a worker does.
    """
    start, problems = dict(own.start), []
    for unit, version in own.wanted.items():
        others = (plans[host] for host in version.group if host in plans)
        if version.group_name not in {p.wanted[u].group_name for p in others for u in p.start}:
            continue
        if version.is_paused(own.found.pauses):
            continue
        if absent := [host for host in version.group if host not in plans]:
            start.pop(unit, None)
            problems.append(
                f"{version.service} was left as it is: it changes together with "
                f"{' and '.join(absent)}, which failed or is outside --limit"
            )
        elif not version.is_worker:
            start.setdefault(unit, "a worker restarts")
    return start, problems
