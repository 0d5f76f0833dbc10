from dataclasses import replace

from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan
from sparkform.fleet.ports import adopt_first_port
from sparkform.fleet.prepare import is_locked
from sparkform.lock.file import write_lock
from sparkform.resources.content.builds.facts import ReadBuilds
from sparkform.resources.content.docker.facts import ReadCdi
from sparkform.resources.content.docker.plan import needs_gpu
from sparkform.resources.content.images.plan import query as images_query
from sparkform.resources.content.models.plan import query as store_query
from sparkform.resources.firewall.desired import query as passages_query
from sparkform.resources.gateway.keys.operations import plan_keys
from sparkform.resources.guards.plan import QUERY as GUARDS
from sparkform.resources.machine.links.plan import query as wiring_query
from sparkform.resources.machine.ownership.facts import Ownership, ReadOwnership
from sparkform.resources.machine.ownership.operations import plan_ownership, read_ownership
from sparkform.resources.machine.packages.plan import query as packages_query
from sparkform.resources.machine.platform.facts import ReadPlatform, ReadProfile
from sparkform.resources.machine.system.plan import query as system_query
from sparkform.resources.units.plan import query as units_query
from sparkform.resources.workloads.apps.operations import data_problems
from sparkform.resources.workloads.kind import kinds
from sparkform.resources.workloads.managed.operations import owners_units
from sparkform.resources.workloads.mounts import mount_problems, mount_queries
from sparkform.runtime.operation import Change, Changes, carry_out, converging, operation
from sparkform.runtime.remote import Remote, here
from sparkform.runtime.run import Refusal
from sparkform.spec.service import FIRST_PORT
from sparkform.verbs.preflight.plan import HostFacts, describe, plan


def expect_every_role(node: Node, remote: Remote) -> None:
    """Have the first look at the host answer the later roles too, in the same command."""
    gpu = node.spec.uses_gpu
    remote.expected = [ReadPlatform(gpu), ReadProfile(gpu), wiring_query(node), images_query(node)]
    remote.expected += [packages_query(node), GUARDS, ReadBuilds(), store_query(node)]
    remote.expected += [
        ReadOwnership(),
        system_query(node),
        units_query(node),
        *mount_queries(node),
        *(query for kind in kinds() for query in kind.queries(node)),
        *([passages_query(node)] if node.fleet.has_groups else []),
        *([ReadCdi()] if needs_gpu(node) else []),
    ]


def read_host(node: Node, remote: Remote) -> HostFacts:
    platform, builds = ReadPlatform(node.spec.uses_gpu), ReadBuilds()
    stored, units = store_query(node), units_query(node)
    remote.read_ahead(platform, builds, stored, units, GUARDS)
    if lacks := remote.read(platform).lacks:
        raise Refusal(f"it lacks {' and '.join(lacks)}, which DGX OS has")
    # This refuses a host that has a newer agent.
    remote.read(GUARDS)
    found = remote.read(units)
    owners = owners_units(remote, found)
    return HostFacts(remote.read(platform), remote.read(builds), remote.read(stored), found, owners)


@operation
def check_checkout(node: Node) -> Changes[None]:
    """Refuse files or keys that would undo what another run has done."""
    expect_every_role(node, here())
    # First, since it has the best words for a host that sparkform cannot manage.
    read_host(node, here())
    yield from carry_out(Plan(problems=plan_ownership(node, look=read_with_every_role).problems))
    yield from carry_out(replace(plan_keys(node), steps=[]))


@converging
def check_host(node: Node) -> Changes[None]:
    found = read_host(node, here())
    here().host.noop(describe(found.platform))
    node, keeping = _with_ports_as_found(node, found)
    node, shrinking = _with_sizes_that_fit(node, found)
    # Both refuse before either changes anything.
    owning = plan_ownership(node, adopts=True, look=read_with_every_role)
    fitting = plan(node, found)
    fitting.problems += data_problems(node, here(), found.platform.profile, found.units)
    fitting.problems += mount_problems(node, here().read)
    yield from carry_out(replace(owning, problems=owning.problems or fitting.problems))
    yield from carry_out(fitting)
    yield from keeping + shrinking


def _with_ports_as_found(node: Node, found: HostFacts) -> tuple[Node, list[Change]]:
    """A lone service's port is not in the lock, so only its host knows that it had 30000."""
    kept = (record.current for record in found.units.records.values())
    in_use = {one.service: one.port for one in kept if one and one.takes_requests}
    before = here().run.phase.adopted_lock or node.lock
    if is_locked() or (after := adopt_first_port(node.fleet, before, node.name, in_use)) is before:
        return node, []
    node = replace(node, lock=after)
    return node, _adopt_lock(node, f"leave port {FIRST_PORT} with the service that has it")


def _with_sizes_that_fit(node: Node, found: HostFacts) -> tuple[Node, list[Change]]:
    """The lock keeps them, so that a program that comes and goes does not restart a service."""
    node = replace(node, lock=here().run.phase.adopted_lock or node.lock)
    if (fitted := found.owners.fitted(node, found.platform)) is node:
        return node, []
    lines = [
        f"shrink {key} to {pin.sizes}, since {node.name} has less to spare than its files show"
        for key, pin in fitted.lock.sizes.items()
        if pin != node.lock.sizes[key]
    ]
    return fitted, _adopt_lock(fitted, *lines)


def _adopt_lock(node: Node, *lines: str) -> list[Change]:
    """Have the rest of the run use the node's lock. Another host may add to it before the write."""
    phase = here().run.phase
    phase.adopted_lock = node.lock

    def write() -> None:
        write_lock(node.fleet.inventory, phase.adopted_lock or node.lock)

    return [] if is_locked() else [Change(write, *lines)]


def read_with_every_role(node: Node, remote: Remote) -> Ownership:
    """Read whose a host is. It may be another host's turn that so takes the first look at it."""
    expect_every_role(node, remote)
    return read_ownership(node, remote)
