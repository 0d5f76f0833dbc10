"""Compare the units that run on a host with those that should."""

from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import unified_diff

from sparkform.agent.paths import IMAGES
from sparkform.agent.unit_text import HEADING, revision
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Step
from sparkform.resources.units.facts import ReadUnits, UnitFacts
from sparkform.resources.units.host.switch import JOB, STALE, Switch
from sparkform.resources.units.records import OUTDATED, Record, Version
from sparkform.resources.units.secret_files import SALT, SecretFiles
from sparkform.spec.problems import Invalid


def query(node: Node, is_root: bool = True) -> ReadUnits:
    return ReadUnits(SALT, node.spec.uses_gpu and is_root)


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
    # Workers that go once their heads do without them.
    retiring: dict[str, Version] = field(default_factory=dict)
    # Others that may be stopped to make room, since a later operation changes them.
    yielding: list[str] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    diffs: dict[str, str] = field(default_factory=dict)
    # Those whose files were changed on the host.
    edited: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def want(self, version: Version, label: str, secrets: SecretFiles | None = None) -> None:
        unit, found, secrets = version.unit, self.found, secrets or SecretFiles()
        record, on_disk = found.records.get(unit, Record()), found.files.get(unit, "")
        if on_disk and not record.latest and not on_disk.startswith(HEADING):
            raise Invalid(f"the host has a {unit} that sparkform did not write", "rename one")
        self.wanted[unit], self.labels[unit] = version, label
        self.secrets |= secrets.contents
        self.warnings += [f"{s} is not set, so {label} keeps the host's" for s in secrets.kept]
        if own := [p for p in found.state(unit)["DropInPaths"].split() if f"/{unit}.d/" in p]:
            self.warnings.append(f"{', '.join(own)} changes {unit} outside the budget")
        if on_disk != version.text:
            lines = on_disk.splitlines(True), version.text.splitlines(True)
            self.diffs[unit] = "".join(unified_diff(*lines, unit, "as declared"))
            if on_disk and record.current and on_disk != record.current.text:
                self.edited.append(unit)
        if reason := _reason_to_start(version, record, found):
            self.start[unit] = reason
        elif reason := _reason_to_repair(version, record, found):
            self.repair[unit] = reason

    def let_go(self, units: Collection[str], parked: Collection[str] = ()) -> None:
        """Park, retire or remove those of the recorded `units` that are not wanted."""
        for unit in (unit for unit in units if unit not in self.wanted):
            record, state = self.found.records[unit], self.found.state(unit)
            if unit in parked and record.current:
                is_off = state["ActiveState"] == "inactive" and state["UnitFileState"] != "enabled"
                self.park += [] if record.parked and is_off else [unit]
            elif record.latest and record.latest.is_worker:
                self.retiring[unit] = record.latest
            else:
                self.remove.append(unit)

    def step(self, run_id: str) -> Step | None:
        lines = [f"start {self.labels[unit]}: {reason}" for unit, reason in self.start.items()]
        lines += [f"repair {unit}, without a restart: {why}" for unit, why in self.repair.items()]
        lines += [f"park {unit}" for unit in self.park] + [f"remove {unit}" for unit in self.remove]
        incoming = [self.wanted[unit] for unit in self.start]
        job = Switch(
            name=JOB,
            label="switch",
            run_id=run_id,
            capacity=self.capacity,
            start=incoming,
            repair=[self.wanted[unit] for unit in self.repair],
            park=self.park,
            remove=self.remove,
            yielding=[*self.retiring, *self.yielding],
            suspect=[version.unit for version in incoming if self._has_crashed(version)],
            stale=[unit for unit, reason in self.start.items() if reason == STALE],
            secrets=self.secrets,
        )
        down = [
            version.service for version in incoming if self.found.running_revision(version.unit)
        ]
        return Step(job, lines, down) if lines else None

    def drift(self) -> dict[str, str]:
        """Say how each unit that runs, or that should not, differs from what is declared."""
        reasons = {u: why for u, why in self.start.items() if self.found.running_revision(u)}
        reasons |= self.repair | dict.fromkeys(self.park, "it should be parked")
        return reasons | dict.fromkeys([*self.remove, *self.retiring], "it is no longer declared")

    def _has_crashed(self, version: Version) -> bool:
        state = self.found.state(version.unit)
        current = self.found.records.get(version.unit, Record()).current
        is_down = state["ActiveState"] == "failed" or state["SubState"] == "auto-restart"
        is_same = current and revision(current.text) == revision(version.text)
        return bool(is_down and is_same and not version.group)


def _reason_to_start(version: Version, record: Record, found: UnitFacts) -> str | None:
    old, running = record.current, found.running_revision(version.unit) or ""
    if running == revision(version.text):
        return STALE if version.unit in found.stale else None
    if old is None or record.parked:
        return "it was parked" if old else "it is new"
    if running.startswith(OUTDATED):
        return running.removeprefix(OUTDATED)
    if revision(old.text) == revision(version.text):
        activity = found.state(version.unit)["ActiveState"]
        return f"it is {activity}" if activity != "active" else "it runs with other settings"
    if old.uses[:1] != version.uses[:1] and version.uses:
        return f"its {'image' if version.uses[0].startswith(IMAGES) else 'build'} changed"
    if old.uses != version.uses:
        return "its files changed"
    return "a secret changed" if old.secrets != version.secrets else "its settings changed"


def _reason_to_repair(version: Version, record: Record, found: UnitFacts) -> str | None:
    state, on_disk = found.state(version.unit), found.files.get(version.unit)
    if not on_disk:
        return "its file is gone"
    if on_disk != version.text:
        is_as_left = record.current and on_disk == record.current.text
        return "its program sees none of the change" if is_as_left else "its file was edited"
    if state["UnitFileState"] != "enabled":
        return "it would not start at boot"
    if state["NeedDaemonReload"] != "no":
        return "systemd has not read its file"
    if version.unit in found.trials or record.trial or record.parked:
        return "its switch was cut short"
    return "its record is out of date" if record.current != version else None
