"""Choose what to install and to restart."""

from sparkform.agent.bundle import agent_zip
from sparkform.agent.bytecode import source_digest
from sparkform.agent.deploy_lock import HoldHost
from sparkform.agent.paths import MEMORY_FLOOR
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.guards.desired import GUARD_UNITS, WATCH, guard_files
from sparkform.resources.guards.facts import GuardFacts, ReadGuards
from sparkform.resources.guards.host import MendRecords, SetGuards

QUERY = ReadGuards(list(GUARD_UNITS))


def plan(
    node: Node, found: GuardFacts, has_earlyoom: bool = True, gets_units: bool = False
) -> Plan:
    """Files that are no longer needed stay until `destroy`: earlyoom's own defaults do harm."""
    has_units = bool(node.supplied) or found.has_units or gets_units
    steps, files = [], guard_files(node, has_earlyoom, has_units, found.has_needrestart)
    if has_units and found.agent_digest != source_digest(agent_zip()):
        steps.append(Step(HoldHost(), ["install sparkform's agent"]))
    if found.has_unsound_record:
        steps.append(Step(MendRecords(), ["write both copies of its records"]))
    stale = {
        path: GUARD_UNITS[path]
        for path, text in files.items()
        if found.files.get(path) != text or GUARD_UNITS[path] not in (None, *found.working)
    }
    units = sorted(set(filter(None, stale.values())))
    lines = [f"set up {unit}" for unit in units]
    lines += [f"write {path}" for path, unit in stale.items() if not unit]
    lines += ["add the units' user"] if has_units and not found.has_user else []
    return Plan(steps + ([Step(SetGuards(files, units), lines)] if lines else []))


def is_watching(found: GuardFacts) -> bool:
    return WATCH in found.working and str(MEMORY_FLOOR) in found.files
