"""The state of each workload of a host."""

from collections.abc import Mapping

from sparkform.fleet.node import Node
from sparkform.fleet.workload import Workload
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.load import Load
from sparkform.resources.units.records import Record
from sparkform.resources.workloads.kind import kind_of, kinds
from sparkform.resources.workloads.states import PAUSED, Look, Read, State
from sparkform.verbs.status.facts import Vitals
from sparkform.verbs.status.report import WorkloadStatus


def shown(node: Node, units: UnitFacts) -> list[Workload]:
    """The gateway comes first, since it has the URL that most clients want."""
    declared = sorted(node.declared, key=lambda one: (not one.is_essential, not one.is_enabled))
    return [*declared, *(one for kind in kinds() for one in kind.recorded(node, units))]


def state_of(
    workload: Workload, units: UnitFacts, vitals: Vitals, loads: Mapping[str, Load], read: Read
) -> State:
    unit, on_gpu = workload.unit, vitals.gpu_processes
    if not workload.is_enabled:
        return State("running" if units.state(unit)["ActiveState"] == "active" else "parked")
    is_on_the_gpu = None if on_gpu is None else not vitals.pids[unit].isdisjoint(on_gpu)
    look = Look(units, read, vitals.logs[unit], is_on_the_gpu, loads.get(unit, Load()))
    state = kind_of(workload).state(workload, look)
    if state.word == PAUSED and (pause := units.pause_of(workload.name)):
        ends_by_itself = pause.job or pause.until
        return state._replace(advice=f"{workload.label} {pause.terms}") if ends_by_itself else state
    return state


def row_of(
    workload: Workload,
    state: State,
    hostname: str,
    interfaces: Mapping[str, str],
    units: UnitFacts,
    loads: Mapping[str, Load],
) -> WorkloadStatus:
    def url_of(front: Workload) -> str:
        return front.url(interfaces.get(front.listen) or hostname)

    name = workload.label if workload.is_worker else workload.name
    figures = state.next_try, state.acceptance, state.cached
    row = WorkloadStatus(name, state.word, None, *figures, state.advice)
    # Where an owner's unit listens is the owner's to know.
    if workload in workload.node.workloads and workload.port and not workload.is_worker:
        row.url, nearest = url_of(workload.front), _nearest(workload)
        row.url_from_here = url_of(nearest) if nearest.is_reachable else None
        row.tunnel = None if nearest.is_reachable else nearest.name
    if offer := kind_of(workload).offer(workload):
        row.model, row.quant, row.context = offer
    if version := units.records.get(workload.unit, Record()).latest:
        row.memory_claimed = version.claim
    if load := loads.get(workload.unit):
        row.memory_used, row.in_hand, row.waiting = load.memory, load.running, load.waiting
    return row


def _nearest(workload: Workload) -> Workload:
    """Give what a client on another machine should connect to."""
    is_routed = workload.takes_requests and (workload.is_on_demand or not workload.is_reachable)
    return (workload.node.gateway or workload) if is_routed else workload
