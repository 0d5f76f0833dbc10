"""Work out which settings to make, to mend and to undo."""

from collections.abc import Iterator

from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.machine.system.desired import settings_of
from sparkform.resources.machine.system.facts import ReadSystem, SystemFacts
from sparkform.resources.machine.system.host.changes import SetSettings, TrySysctls, UndoSettings
from sparkform.resources.machine.system.host.settings import setting_of
from sparkform.spec import Problem
from sparkform.spec.problems import Invalid
from sparkform.spec.system import SYSCTLS_THAT_TAKE

_AFTER_A_REBOOT = "; it takes a reboot, which `sparkform ota` does"


def query(node: Node) -> ReadSystem:
    return ReadSystem(settings_of(node.spec.system))


def plan(node: Node, found: SystemFacts, takes_memory: bool | None = None) -> Plan:
    """`takes_memory` keeps only the changes that take more of it, or only the others."""
    made, wanted = Plan(), settings_of(node.spec.system)
    for key, obstacle in found.obstacles.items():
        if key.startswith("hold."):
            made.warnings.append(f"system.{key} does nothing, since {obstacle}")
        else:
            error = Invalid(f"{node.name} cannot have it: {obstacle}", "correct it, or remove it")
            made.problems.append(node.fleet.problem(error, *_place(node, key)))
    if not takes_memory and (gone := [key for key in found.recorded if key not in wanted]):
        lines = [f"put system.{key} back as it was found{_consequence(key)}" for key in gone]
        made.steps.append(Step(UndoSettings(gone), lines))
    due = {
        key: line
        for key in found.now
        if (line := _change(key, wanted[key], found))
        if takes_memory in (None, _takes_memory(key, wanted[key], found))
    }
    if sysctls := {key: wanted[key] for key in due if key.startswith("sysctl.")}:
        made.steps.append(Step(TrySysctls(sysctls), [due[key] for key in sysctls]))
        made.steps.append(Step(SetSettings(sysctls, were_tried=True)))
    if others := {key: wanted[key] for key in due if key not in sysctls}:
        made.steps.append(Step(SetSettings(others), [due[key] for key in others]))
    return made


def faults(node: Node, found: SystemFacts) -> Iterator[Invalid | Problem]:
    yield from (made := plan(node, found)).problems
    for line in (line for step in made.steps for line in step.lines):
        yield Invalid(f"a change of its settings is due: {line}", "run `sparkform apply`")
    for key in found.awaiting_reboot:
        yield Invalid(f"the change of system.{key} is waiting for a reboot", "run `sparkform ota`")


def _change(key: str, value: str, found: SystemFacts) -> str | None:
    earlier = found.recorded.get(key)
    if earlier and earlier.value == value:
        return (why := found.drift.get(key)) and f"set system.{key} to {value} again: {why}"
    before = (earlier and earlier.value) or found.now[key]
    origin = f" from {before}" if before and key.startswith(("sysctl", "gpu", "kernel")) else ""
    return f"set system.{key}{origin} to {value}{_consequence(key)}"


def _consequence(key: str) -> str:
    return _AFTER_A_REBOOT if setting_of(key).needs_reboot else ""


def _takes_memory(key: str, value: str, found: SystemFacts) -> bool:
    return key.removeprefix("sysctl.") in SYSCTLS_THAT_TAKE and int(value) > int(found.now[key])


def _place(node: Node, key: str) -> tuple[str, ...]:
    return "hosts", node.name, "system", *key.split(".", 1)
