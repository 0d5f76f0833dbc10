from functools import cache, partial

from sparkform.fleet.advice import overfilled
from sparkform.fleet.budget import budget_of
from sparkform.fleet.node import Node
from sparkform.resources.machine.platform.facts import PlatformFacts, ReadPlatform
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.operations import Switching, begin_switch, read_units
from sparkform.resources.units.plan import UnitPlan, query
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.managed.desired import ManagedUnit
from sparkform.resources.workloads.managed.plan import OwnersUnits, clashes, orphans, plan
from sparkform.runtime.operation import Change, Changes, operation, refuse_now
from sparkform.runtime.remote import Remote, here
from sparkform.runtime.run import REFUSALS, Refusal
from sparkform.spec import BadInput, Problem
from sparkform.spec.load import fleet_folder


@cache
def declared_on(remote: Remote) -> dict[str, Version]:
    """Give the units that the run's deploys have declared for a host so far, to read or add to."""
    return {}


def owners_units(remote: Remote, found: UnitFacts) -> OwnersUnits:
    return OwnersUnits.of(found, declared_on(remote), remote.run.deploys)


def refuse_what_does_not_fit(node: Node) -> None:
    """Judge the declared units at the end of the deploy, before any operation is executed."""
    remote = here()
    if not declared_on(remote) or remote.host in remote.run.state.failed_hosts:
        return
    try:
        found, platform = _read(node, remote)
        units = owners_units(remote, found)
        faults = clashes(node, units, platform)
        problems = [node.fleet.problem(fault, "hosts", node.name) for fault in faults]
        least = node.unsized
        if problems := problems or list(overfilled(least, units.budget(least, platform))):
            raise BadInput(problems)
    except REFUSALS as refusal:
        refuse_now(refusal)


def services_must_shrink(node: Node) -> bool:
    """Whether services that are on the host hold spare memory that the declared units need."""
    remote = here()
    if remote.host in remote.run.state.failed_hosts or not node.lock.sizes:
        return False
    try:
        found, platform = _read(node, remote)
    except REFUSALS:
        # The unit's own operation reports it.
        return False
    units = owners_units(remote, found)
    fitted = units.fitted(node, platform)
    claims = units.budget(fitted, platform).claims
    # A group changes only in a run that converges all of its hosts.
    alone = [m for m in node.members if m.unit in found.records and not m.service.workers]
    held = {member.label: found.records[member.unit].current for member in alone}
    return fitted is not node and any(v and v.claim > claims[k].total for k, v in held.items())


@operation
def switch_unit(node: Node, declared: ManagedUnit, deploy: str) -> Changes[None]:
    remote, platform = here(), ReadPlatform(node.spec.uses_gpu)
    remote.read_ahead(platform, query(node))
    found = read_units(node, remote)
    capacity = budget_of(node, remote.read(platform).profile.memory).capacity
    made = plan(declared, deploy, owners_units(remote, found), found, capacity)
    return begin_switch(Switching(made))


@operation
def remove_undeclared(node: Node, uses_sparkform: bool) -> Changes[None]:
    """A deploy with no role of sparkform's may have had one, so it looks too, but without sudo."""
    try:
        found = here().read(query(node, uses_sparkform), sudo=uses_sparkform)
    except Refusal as refusal:
        if uses_sparkform:
            raise
        return here().warn(f"units that the deploy once declared were not looked for: {refusal}")
    units = owners_units(here(), found)
    yield from begin_switch(Switching(UnitPlan(found, 0, remove=units.leaving)))
    # Last, so that two renamed deploys do not each wait for the other's run.
    if faults := list(orphans(units, fleet_folder(node.fleet.inventory))):
        problems = [node.fleet.problem(fault, "hosts", node.name) for fault in faults]
        lines = (f"fail at its end, since {fault.cause}" for fault in faults)
        yield Change(partial(_refuse, problems), *lines)


def _read(node: Node, remote: Remote) -> tuple[UnitFacts, PlatformFacts]:
    platform = ReadPlatform(node.spec.uses_gpu)
    remote.read_ahead(platform, query(node))
    return remote.read(query(node)), remote.read(platform)


def _refuse(problems: list[Problem]) -> None:
    raise BadInput(problems)
