from dataclasses import replace
from functools import partial

from sparkform.agent.paths import GATEWAY_UNIT
from sparkform.agent.records import Pause
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.gateway.host.process import Reload
from sparkform.resources.machine.ownership.operations import plan_ownership
from sparkform.resources.machine.platform.facts import ReadProfile
from sparkform.resources.units.operations import Switching, begin_switch, read_units, turn_of
from sparkform.resources.units.plan import ASKED, UnitPlan
from sparkform.resources.units.records import latest_versions
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.operation import Changes, carry_out, operation
from sparkform.runtime.remote import Remote, here
from sparkform.verbs.pauses.desired import pauses_for
from sparkform.verbs.pauses.host import AddPauses, SetPauses
from sparkform.verbs.pauses.plan import described, plan_restart, plan_stops, still_paused
from sparkform.verbs.preflight import plan as preflight
from sparkform.verbs.preflight.operations import read_host


@operation
def restart_units(node: Node, name: str) -> Changes[Switching]:
    # One function for all hosts, so that each is looked at once.
    look = here().run.once("look", lambda: partial(_restarting, name))
    own = read_hosts(node, (), look)[node.name]
    groups = {host for unit in own.start for host in own.wanted[unit].group}
    switching = Switching(own, turn=turn_of(node, look))
    here().run.report(node.name).findings["known"] = bool(own.wanted)
    if absent := sorted(groups - read_hosts(node, groups, look).keys()):
        cause = (
            f"it restarts together with {' and '.join(absent)}, which failed or is outside --limit"
        )
        return Switching(replace(own, start={}), [cause])
    if own.start:
        yield from carry_out(plan_ownership(node, may_undo=False))
    if own.start.get(GATEWAY_UNIT) == ASKED and own.found.running_revision(GATEWAY_UNIT):
        # A stop would close its port for as long as its longest request takes.
        del own.start[GATEWAY_UNIT]
        yield from carry_out(Plan([Step(Reload(), ["start the gateway anew, with its port open"])]))
    if not switching.turn.number:
        yield from begin_switch(switching)
    return switching


@operation
def record_pause(node: Node, name: str, seconds: int) -> Changes[None]:
    endless = [pause for pause in read_units(node, here()).pauses if not pause.until]
    if new := [pause for pause in _concerning(node, name) if seconds or pause not in endless]:
        yield from carry_out(plan_ownership(node, may_undo=False))
        lines = [f"pause {described(pause)}" for pause in new]
        yield from carry_out(Plan([Step(AddPauses(new, seconds), lines)]))


@operation
def stop_paused(node: Node, name: str, are_workers: bool) -> Changes[None]:
    if asked := _concerning(node, name):
        yield from begin_switch(Switching(plan_stops(read_units(node, here()), asked, are_workers)))


@operation
def lift_pause(node: Node, name: str) -> Changes[None]:
    """Refuse a host whose memory is still taken, before anything may start on it."""
    place, _, service = name.rpartition("/")
    asked, before = _concerning(node, name), read_units(node, here()).pauses
    # By its host, also one of a group that the files no longer have.
    lifted = [p for p in before if p in asked or (not service and p.host == place)]
    staying = [pause for pause in before if pause not in lifted]
    if asked:
        here().run.report(node.name).findings["staying"] = still_paused(service, staying)
    if lifted:
        found = read_host(node, here())
        resumed = replace(found, owners=replace(found.owners, pauses=staying))
        yield from carry_out(plan_ownership(node))
        owners = [pause for pause in staying if not pause.job]
        step = Step(SetPauses(owners), [f"resume {described(pause)}" for pause in lifted])
        yield from carry_out(Plan([step], problems=preflight.plan(node, resumed).problems))


def _restarting(name: str, node: Node, remote: Remote) -> UnitPlan:
    memory = node.total_memory(remote.read(ReadProfile(gpu=False)).memory)
    capacity = memory - node.spec.memory.reserve
    return plan_restart(name, node.name, read_units(node, remote), capacity)


def _concerning(node: Node, name: str) -> list[Pause]:
    """Leave out a service that the host neither has nor should have, and note the rest."""
    found = read_units(node, here())
    known = {one.name for one in node.declared if not (one.is_essential or one.borrows)}
    known.update(pause.service for pause in found.pauses if pause.service)
    known.update(one.service for one in latest_versions(found.records) if not one.is_essential)
    asked = [p for p in pauses_for(name, node.fleet, node.name) if p.service in (None, *known)]
    here().run.report(node.name).findings["known"] = bool(asked)
    return asked
