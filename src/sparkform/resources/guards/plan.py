"""Choose what to install and to restart."""

from hashlib import sha256

from sparkform.agent.bundle import agent_zip
from sparkform.agent.deploy_lock import RenewLock
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.guards.desired import EARLYOOM_SETTINGS, GUARD_UNITS, guard_files
from sparkform.resources.guards.facts import GuardFacts, ReadGuards
from sparkform.resources.guards.host import SetGuards

QUERY = ReadGuards(list(GUARD_UNITS))


def plan(node: Node, found: GuardFacts, has_earlyoom: bool = True) -> Plan:
    steps, files = [], guard_files(node, has_earlyoom)
    if (node.members or found.has_units) and found.agent_digest != sha256(agent_zip()).hexdigest():
        # Taking the deploy lock installs it.
        steps.append(Step(RenewLock(), ["install sparkform's agent"]))
    # earlyoom's own defaults would end a service that is within its budget, so ours stay.
    obsolete = sorted(found.files.keys() - files.keys() - {EARLYOOM_SETTINGS})
    stale = (
        GUARD_UNITS[path]
        for path, text in files.items()
        if found.files.get(path) != text or GUARD_UNITS[path] not in found.working
    )
    units = sorted(set(stale))
    lines = [f"set up {unit}" for unit in units] + [f"remove {path}" for path in obsolete]
    lines += ["add the engines' user"] if node.members and not found.has_user else []
    return Plan(steps + ([Step(SetGuards(files, obsolete, units), lines)] if lines else []))
