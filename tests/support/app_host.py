"""A host with one app that keeps notes, under the stand-in for systemd.

The plans, the switch and the check before each start are the product's own. Docker is not here: a
container is a process that has the folders which its unit mounts, and needs them to exist.
"""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sparkform.agent import mounts, records
from sparkform.agent.protocol import attempt
from sparkform.agent.records import Pause
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.units.host import ledger, prestart, recovery
from sparkform.resources.units.host.starts import read_start
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import Record, version_in
from sparkform.resources.workloads.apps.desired import apps_of, version_of
from sparkform.resources.workloads.apps.facts import ReadVolumes, spare_data, stores_of
from sparkform.resources.workloads.apps.plan import hand_data_on, room_queries
from sparkform.verbs.pauses.host import SetPauses
from sparkform.verbs.removal.host.delete import Delete
from support.facts import GIB, version
from support.systemd import Systemd


class Declared(NamedTuple):
    # With no name, the files have no app.
    name: str = "notes"
    storage: str = "root"
    volume: str = "data"
    # An image whose tag is `bad` empties its data, and is never healthy.
    image: str = "notes:1"
    setting: int = 0
    enabled: bool = True
    # The program of a service beside it, if there is one.
    beside: str = ""


class Cut(BaseException):
    """The switch is killed, or the power goes."""


class Run(NamedTuple):
    refusals: list[str]
    outcomes: dict
    # All else that it told the owner.
    said: list[str]


def _remembering(read):
    """A unit's record is never changed in place, so one text needs decoding only once."""
    known = {}

    def read_once(kind, path, *conversion):
        if kind is not Record or not path.is_file():
            return read(kind, path, *conversion)
        if (text := path.read_bytes()) not in known:
            known[text] = read(kind, path, *conversion)
        return known[text]

    return read_once


class AppHost(Systemd):
    def __init__(self, root, monkeypatch, fleet):
        super().__init__(root, monkeypatch)
        self.fleet, self._nodes = fleet, {}
        self.disk = root / "disk"
        monkeypatch.setattr(Path, "rename", self._fallible("rename", Path.rename))
        for module in (mounts, ledger):
            monkeypatch.setattr(module, "mounted", lambda: self.mounts)
        # Thousands of sequences run here, so what has no bearing on data is made cheap.
        monkeypatch.setattr(prestart, "take_turn", lambda *_: None)
        monkeypatch.setattr(records, "read_stored", _remembering(records.read_stored))
        # What decides whether a step inside the check before a start fails.
        self.gate_fails = lambda step: False
        self.wipe()

    def wipe(self):
        shutil.rmtree(self.root, ignore_errors=True)
        self.disk.mkdir(parents=True)
        self.loaded, self.processes, self.mounts = {}, {}, {"/", str(self.disk)}
        # By unit, the folder of each container that users reach; and the notes that were taken.
        self.reached, self.notes = {}, []

    def folder(self, declared):
        return self.root / declared.storage / "sparkform/volumes" / declared.name / declared.volume

    def apply(self, declared, accepted=()):
        node, found = self._node(declared), ReadVolumes(str(self.root / declared.storage)).run()
        made = UnitPlan(self.facts(), 100 * GIB)
        if declared.beside:
            made.want(version(program=declared.beside), "chat")
        for app in apps_of(node):
            made.want(version_of(app, STOCK_SPARK, dict([declared.image.split(":")])), app.name)
        made.let_go(made.found.records, [f"sparkform-{declared.name}.service"])
        problems = hand_data_on(node, made, found, accepted)
        refusals = [str(p) for p in problems] or [r for q in room_queries(made) if (r := q.run())]
        said = [*made.warnings, *found.set_aside]
        if refusals or not (step := made.step("run")):
            return Run(refusals, {}, said)
        return Run([], self.switch(step.request), said + step.lines)

    def switch(self, job):
        return job.run(lambda doing: None)

    def pause(self, is_paused):
        SetPauses([Pause("a", None)] if is_paused else []).run()

    def prune(self):
        spare = [str(path) for path, _ in spare_data(stores_of(str(self.root / "root")))]
        Delete("", "", spare).run(lambda doing: None)
        return spare

    def watch(self):
        if recovery.UNFINISHED.exists():
            attempt(recovery.recover)
        # systemd tries again what has not started.
        for unit in [unit for unit, process in self.processes.items() if not process.answers]:
            self.start(unit)

    def reboot(self, with_disk=True):
        self.processes = {}
        self.mount(with_disk)
        shutil.rmtree(self.root / "run", ignore_errors=True)
        super().reboot()

    def mount(self, is_mounted=True):
        if is_mounted != (str(self.disk) in self.mounts):
            self.mounts ^= {str(self.disk)}
            # What the mount point itself holds shows only while the disk is away.
            hidden, spare = self.root / "hidden", self.root / "spare"
            hidden.mkdir(exist_ok=True)
            for source, target in ((self.disk, spare), (hidden, self.disk), (spare, hidden)):
                source.replace(target)

    def serving(self):
        """The folder of each app that users reach."""
        return [folder for unit, folder in self.reached.items() if unit in self.processes]

    def write(self):
        for folder in self.serving():
            with (folder / "notes").open("a") as notes:
                print(note := f"note-{len(self.notes)}", file=notes)
            self.notes.append(note)

    def read(self, folder):
        with suppress(FileNotFoundError):
            return (folder / "notes").read_text().split()
        return []

    def start(self, unit):
        if unit not in self.answering():
            self.reached.pop(unit, None)
        return super().start(unit)

    def gate(self, arguments):
        self.fails = self.gate_fails
        super().gate(arguments)
        self.fails = lambda step: False

    def launch(self, unit, text):
        if not (app := version_in(unit, text)).data:
            return super().launch(unit, text)
        folder, is_apart = Path(app.data["/data"]), read_start(unit).is_apart
        if is_apart:
            folder.mkdir(exist_ok=True)
        (folder / "schema").write_text(app.image)
        if not is_apart:
            self.reached[unit] = folder
        if is_bad := "BAD=1" in text:
            (folder / "notes").write_text("")
        return not is_bad

    def _run(self, argv, **options):
        program, *words = map(str, argv)
        if program not in ("cp", "sync", "du"):
            return super()._run(argv, **options)
        has_failed = self._is_failing(program)
        if program == "cp":
            # One that fails has copied a part.
            omitted = shutil.ignore_patterns("notes") if has_failed else None
            shutil.copytree(*words[-2:], ignore=omitted)
        return subprocess.CompletedProcess(argv, int(has_failed), f"4096 {words[-1]}")

    def _shape(self, declared):
        """The files name an image of the host's, whose tag here stands for its content."""
        is_bad = declared.image.endswith(":bad")
        return declared._replace(beside="", image=(declared.image.partition(":")[0], is_bad))

    def _node(self, declared):
        if (key := self._shape(declared)) not in self._nodes:
            program, _, tag = declared.image.partition(":")
            app = f"image: {program}, memory: 1 GiB, port: 8080, enabled: {declared.enabled}"
            env = f"env: {{SETTING: '{declared.setting}', BAD: '{int(tag == 'bad')}'}}"
            apps = f"{declared.name}: {{{app}, {env}, volumes: {{{declared.volume}: /data}}}}"
            keys = f"storage: {self.root / declared.storage}, apps: {{{apps * bool(key.name)}}}"
            self._nodes[key] = self.fleet.host(keys).nodes()["a"]
        return self._nodes[key]
