"""Compare the units that run on a host with those that should."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from difflib import unified_diff

from sparkform.agent.unit_text import HEADING, revision
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Step
from sparkform.resources.units.differences import comparable_settings, differences
from sparkform.resources.units.facts import ReadUnits, UnitFacts
from sparkform.resources.units.host.data import Handover
from sparkform.resources.units.host.decisions import Orders
from sparkform.resources.units.host.recovery import JOB
from sparkform.resources.units.host.smoke import SmokeTest
from sparkform.resources.units.host.starts import OUTDATED
from sparkform.resources.units.host.switch import Switch
from sparkform.resources.units.records import Record, Version
from sparkform.resources.units.secret_files import SALT, SecretFiles
from sparkform.spec.problems import Invalid

STALE = "an update has replaced NVIDIA libraries that it runs with"
HUNG, ASKED = "it is hung", "that was asked for"
_FAILED_TO_WAKE = "it failed to load for a request"
# Reasons to restart a unit that runs in its wanted version.
_FORCED = STALE, HUNG, ASKED


def query(node: Node, is_root: bool = True) -> ReadUnits:
    return ReadUnits(SALT, node.spec.uses_gpu and is_root)


@dataclass(frozen=True)
class Retiring:
    version: Version
    is_parked: bool
    # The hosts that it has moved to, each with its unit there. One of them must answer first.
    successors: Mapping[str, str]


@dataclass
class UnitPlan:
    """Tell it of each unit that is wanted, and then of those that are not."""

    found: UnitFacts
    # The memory that all of the host's units share.
    capacity: int
    wanted: dict[str, Version] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    # Why each must be (re)started; and why each that runs as it should needs other files.
    start: dict[str, str] = field(default_factory=dict)
    repair: dict[str, str] = field(default_factory=dict)
    park: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    resume: list[str] = field(default_factory=list)
    # Of those that are paused: the ones that run or would boot, and why any will change.
    switch_off: list[str] = field(default_factory=list)
    deferred: dict[str, str] = field(default_factory=dict)
    # These go, or are parked, once other hosts do without them.
    retiring: dict[str, Retiring] = field(default_factory=dict)
    handovers: dict[str, Handover] = field(default_factory=dict)
    smoke_tests: dict[str, SmokeTest] = field(default_factory=dict)
    # Others that may be stopped to make room, since a later operation changes them.
    yielding: list[str] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    diffs: dict[str, str] = field(default_factory=dict)
    # Those whose files were changed on the host.
    edited: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unset: list[str] = field(default_factory=list)

    def want(self, version: Version, label: str, secrets: SecretFiles | None = None) -> None:
        unit, found, secrets = version.unit, self.found, secrets or SecretFiles()
        record, on_disk = found.record(unit), found.files.get(unit, "")
        if on_disk and not record.latest and not on_disk.startswith(HEADING):
            raise Invalid(f"the host has a {unit} that sparkform did not write", "rename one")
        self.wanted[unit], self.labels[unit] = version, label
        self.secrets |= secrets.contents
        self.unset += map(str, secrets.kept)
        if own := self.drop_ins(unit):
            self.warnings.append(f"{', '.join(own)} changes {unit} outside the budget")
        if version.is_paused(found.pauses):
            return self._leave_paused(version, record)
        if on_disk != version.text:
            lines = on_disk.splitlines(True), version.text.splitlines(True)
            self.diffs[unit] = "".join(unified_diff(*lines, unit, "as declared"))
            if on_disk and record.current and on_disk != record.current.text:
                self.edited.append(unit)
        if reason := _reason_to_start(version, record, found):
            self.start[unit] = reason
        elif reason := _reason_to_repair(version, record, found):
            self.repair[unit] = reason
        return None

    def drop_ins(self, unit: str) -> list[str]:
        return [p for p in self.found.state(unit)["DropInPaths"].split() if f"/{unit}.d/" in p]

    def let_go(
        self,
        units: Collection[str],
        parked: Collection[str] = (),
        successors: Callable[[Version], Mapping[str, str]] = lambda version: {},
    ) -> None:
        """Park, retire or remove those of the recorded `units` that are not wanted."""
        for unit in (unit for unit in units if unit not in self.wanted):
            record = self.found.records[unit]
            is_parked, old = bool(unit in parked and record.current), record.latest
            moves = successors(record.kept) if record.kept else {}
            if old and (old.is_worker or moves):
                self.retiring[unit] = Retiring(old, is_parked, moves)
            elif not is_parked:
                self.remove.append(unit)
            elif not (record.parked and self._is_off(unit)):
                self.park.append(unit)

    def step(self, run_id: str) -> Step | None:
        lines = [
            f"{'restart' if self._is_up(unit) else 'start'} {self.labels[unit]}: {reason}"
            for unit, reason in self.start.items()
        ]
        lines += [f"repair {unit}, without a restart: {why}" for unit, why in self.repair.items()]
        lines += [f"park {unit}" for unit in self.park] + [f"remove {unit}" for unit in self.remove]
        lines += [f"keep {unit} running" for unit in self.resume]
        lines += [f"stop {self.labels[unit]}: it is paused" for unit in self.switch_off]
        incoming = [self.wanted[unit] for unit in self.start]
        changing = self.start | self.repair
        orders = Orders(
            capacity=self.capacity,
            start=incoming,
            repair=[self.wanted[unit] for unit in self.repair],
            park=self.park,
            remove=self.remove,
            resume=self.resume,
            yielding=[*self.retiring, *self.yielding],
            suspect=[version.unit for version in incoming if self._has_crashed(version)],
            outdated={unit: why for unit, why in self.start.items() if why in _FORCED},
            hung=[unit for unit, why in self.start.items() if why == HUNG],
            switch_off=self.switch_off,
            handovers=self.handovers,
            smoke_tests={u: test for u, test in self.smoke_tests.items() if u in changing},
            secrets=self.secrets,
        )
        down = [version.service for version in incoming if self._is_up(version.unit)]
        leaving = (self.found.records[u].latest for u in self.park + self.remove if self._is_up(u))
        gone = [version.service for version in leaving if version and not version.is_worker]
        return Step(Switch(JOB, "change", run_id, orders), lines, down, gone) if lines else None

    def drift(self) -> dict[str, str]:
        """Say how each unit that runs, or that should not, differs from what is declared."""
        reasons = {u: why for u, why in self.start.items() if self._is_up(u) and why != HUNG}
        reasons |= self.repair | dict.fromkeys(self.park, "it should be parked")
        reasons |= dict.fromkeys(self.switch_off, "it is paused, yet it runs or would boot")
        asleep = {u: why for u, why in self.start.items() if self.found.is_asleep(u)}
        asleep = {unit: why for unit, why in asleep.items() if why != _FAILED_TO_WAKE}
        undeclared = dict.fromkeys([*self.remove, *self.retiring], "it is no longer declared")
        return reasons | asleep | undeclared

    def _leave_paused(self, version: Version, record: Record) -> None:
        unit, old = version.unit, record.current
        # One that has only made room for a job must still start at boot.
        if version.is_paused(self.found.owners_pauses) and not self._is_off(unit):
            self.switch_off.append(unit)
        if not record.is_current(version.revision):
            self.deferred[unit] = (old and differences(old, version)) or "it is new or changed"

    def _is_off(self, unit: str) -> bool:
        state = self.found.state(unit)
        return state["ActiveState"] == "inactive" and state["UnitFileState"] != "enabled"

    def _is_up(self, unit: str) -> bool:
        return self.found.state(unit)["ActiveState"] == "active"

    def _has_crashed(self, version: Version) -> bool:
        is_same = self.found.record(version.unit).is_current(version.revision)
        return is_same and self.found.is_failing(version.unit) and not version.group


def _reason_to_start(version: Version, record: Record, found: UnitFacts) -> str | None:
    unit, old = version.unit, record.current
    running = found.running_revision(unit) or ""
    is_same = record.is_current(version.revision)
    if is_same and record.doubt:
        return f"it gets no requests until it passes its questions, since {record.doubt}"
    is_proved = not record.doubt and (is_same or _only_defaults_differ(old, version))
    if running == version.revision or (is_proved and record.is_current(running)):
        return HUNG if unit in found.hung else STALE if unit in found.stale else None
    if old and is_proved and version.is_on_demand and found.is_asleep(unit):
        if unit in found.failed_to_wake:
            return _FAILED_TO_WAKE
        return None if old.is_probed_like(version) else differences(old, version)
    if old is None or record.parked:
        return "it was parked" if old else "it is new"
    if not is_same:
        return differences(old, version) or "its unit changed, as --diff shows"
    if running.startswith(OUTDATED):
        return running.removeprefix(OUTDATED)
    if (activity := found.state(unit)["ActiveState"]) != "active":
        return "it has died" if found.is_failing(unit) else f"it is {activity}"
    return "it runs with other settings"


def _only_defaults_differ(old: Version | None, new: Version) -> bool:
    """Whether an upgrade of sparkform is all that changed it. That waits for its next start."""
    if not (old and old.settings and old.worded_by < new.worded_by):
        return False
    settings = comparable_settings(old, new)
    return (old.settings, old.uses, old.secrets) == (settings, new.uses, new.secrets)


def _reason_to_repair(version: Version, record: Record, found: UnitFacts) -> str | None:
    state, on_disk, old = found.state(version.unit), found.files.get(version.unit), record.current
    changed = differences(old, version) if old and old.settings else ""
    if not on_disk:
        return "its file is gone"
    if on_disk != version.text:
        if not old or on_disk != old.text:
            return "its file was edited"
        if revision(on_disk) != version.revision:
            return "sparkform's defaults have changed, and apply from its next start"
        return changed or "only its unit's settings changed, and not its command"
    if old and old.is_on_demand != version.is_on_demand:
        return changed or "its record is out of date"
    if (state["UnitFileState"] == "enabled") == version.is_on_demand:
        return f"it would {'' if version.is_on_demand else 'not '}start at boot"
    if state.get("NeedDaemonReload", "no") != "no":
        return "systemd has not read its file"
    if version.unit in found.trials or record.trial or record.parked:
        return "its last change was cut short"
    if lack := found.lacks.get(version.unit):
        return f"its next start would fail: {lack}"
    return (changed or "its record is out of date") if old != version else None
