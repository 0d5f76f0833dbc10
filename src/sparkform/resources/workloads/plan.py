"""Work out which of a host's workloads start, change in place, or go."""

from collections.abc import Collection, Mapping
from functools import partial

from sparkform.fleet.budget import budget_of
from sparkform.fleet.node import Node
from sparkform.fleet.workload import KINDS, Workload, kind_named
from sparkform.resources.content.images.desired import local_images
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import Version, latest_versions
from sparkform.resources.units.secret_files import choose_files
from sparkform.resources.workloads.kind import Locality, WorkloadFacts, kind_of, kinds
from sparkform.resources.workloads.managed.plan import OwnersUnits
from sparkform.resources.workloads.states import ASLEEP, PAUSED, Read
from sparkform.spec import BadInput
from sparkform.spec.host import LOCAL
from sparkform.spec.problems import Invalid


def plan(
    node: Node,
    found: WorkloadFacts,
    owners: OwnersUnits,
    read: Read,
    accepted_data: Collection[str] = (),
) -> UnitPlan:
    """Raises BadInput for a workload that the host cannot run."""
    made, problems = UnitPlan(found, budget_of(node, found.profile.memory).capacity), []
    for workload in (one for one in node.workloads if not kind_of(one).has_own_switch):
        try:
            _want(workload, made, found)
        except Invalid as error:
            problems.append(node.fleet.problem(error, *workload.at))
    if problems:
        raise BadInput(problems)
    apart = [name for name in KINDS if kind_named(name).has_own_switch]
    others = {*owners.staying, *(v.unit for v in latest_versions(found.records) if v.kind in apart)}
    own = [unit for unit in found.records if unit not in others]
    made.let_go(own, [one.unit for one in node.declared], partial(_successors, node))
    if doubts := [p for kind in kinds() for p in kind.complete(node, made, read, accepted_data)]:
        raise BadInput(doubts)
    made.yielding = [unit for unit in owners.yielding if unit not in made.wanted]
    return made


def _want(workload: Workload, made: UnitPlan, found: WorkloadFacts) -> None:
    kind, node = kind_of(workload), workload.node
    if workload.image in set(local_images(node)) - found.fingerprints.keys():
        cause = f"the Docker of {node.name} does not show this image"
        raise Invalid(cause, "start Docker, or build the image there", at=("image",))
    secrets = choose_files(workload.unit, kind.secrets(workload), found)
    locality = Locality(found.profile, found.builds, found.fingerprints, secrets.paths)
    made.want(kind.version(workload, locality), workload.label, secrets)
    if smoke_test := kind.smoke_test(workload):
        made.smoke_tests[workload.unit] = smoke_test


def resting(made: UnitPlan) -> dict[str, str]:
    """Say, of each workload that a switch leaves off, whether it is paused or asleep."""
    own = [version for version in made.wanted.values() if not version.is_worker]
    asleep = (one for one in own if one.unit not in made.start and made.found.is_asleep(one.unit))
    paused = (one for one in own if one.is_paused(made.found.pauses))
    return {one.service: ASLEEP for one in asleep} | {one.service: PAUSED for one in paused}


def _successors(node: Node, leaving: Version) -> dict[str, str]:
    """Find where else the fleet now has what leaves this host, by name or by alias."""
    alias = leaving.settings.get("alias", leaving.service)
    hosts = (host for host in node.fleet.hosts if host != node.name or leaving.is_worker)
    return {
        host: one.unit
        for host in hosts
        for one in node.peer(host).workloads
        if one.kind == leaving.kind and not one.is_worker
        if one.name == leaving.service or one.alias == alias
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


def endpoint_lines(
    node: Node,
    hostname: str,
    answered: Collection[str],
    is_narrow: bool,
    unreached: Collection[tuple[str, str]] = (),
    resting: Mapping[tuple[str, str], str] = {},
) -> list[str]:
    """`hostname` is what the host's address stands for. Only what was asked is said to answer."""
    lines = []
    for one in (one for one in node.workloads if not (one.is_worker or one.is_essential)):
        name, state = one.name, resting.get((node.name, one.name))
        has_answered = one.takes_requests and name in answered
        is_routed = one.takes_requests and node.spec.gateway and one.listen != "lan"
        if state == PAUSED or (state and not is_routed):
            lines.append(f"{name} is {state}")
        elif is_routed:
            if has_answered:
                lines.append(f"{name} has answered")
        elif not one.port:
            lines.append(f"{name} runs")
        else:
            url, is_near = one.url(hostname), one.listen == "lan" or node.spec.address == LOCAL
            where = "" if is_near else f" on {node.name}, or here with `sparkform tunnel {name}`"
            if (node.name, name) in unreached:
                where = ", but a firewall keeps this machine from it"
            lines.append(f"{name} {'answers' if has_answered else 'runs'} at {url}{where}")
            if parts := kind_of(one).example(one, url):
                lines.append("  " + ("\n    " if is_narrow else " ").join(parts))
    return lines
