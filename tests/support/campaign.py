"""Lab hosts that are set up and then upgraded, and what must hold when either run breaks off."""

import json
import os
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from support.containers import log_in
from support.gguf_models import TINY, write_shards
from support.registry import layer
from support.rig import BABBLE, completes, service, until
from support.snapshots import contents, differences, snapshot

A, B = "spark-a", "spark-b"
RUNS = "first", "upgrade"
# Work in progress, which nothing reads; and records and manifests, which hold the progress itself.
_NOT_IN_USE = "/partial/", ".work/", "/.sparkform", "/state/"


class Operation(NamedTuple):
    name: str
    seconds: float
    changes: bool


class Outcome(NamedTuple):
    """Of an undisturbed run."""

    operations: list[Operation]
    states: list[set[str]]


class Stock:
    """What the two runs install. The upgrade changes the build, model, image and key."""

    def __init__(self, build, registry, folder):
        self.registry, self.folder, self.builds, self.models = registry, folder, {}, {}
        unneeded = shutil.ignore_patterns("*bench*", "*fit-params*")
        for number, run in enumerate(RUNS):
            self.builds[run] = shutil.copytree(build, folder / run, symlinks=True, ignore=unneeded)
            (folder / run / "NOTES").write_text(run)
            model = TINY.but({"context_length": 4096 + number})
            (self.models[run],) = write_shards(folder / f"{run}.gguf", model, 1)
            registry.publish(f"lab/tool:{run}", [layer({"notes": run.encode()})])


class Single:
    """One host with one service."""

    letters, serves = "a", True

    def __init__(self, rig, stock):
        self.rig, self.stock = rig, stock
        self.hosts = [rig.host(letter) for letter in self.letters]
        # So that each build is packed once.
        rig.env["XDG_CACHE_HOME"] = str(stock.folder / "cache")
        shutil.copy(Path(__file__).with_name("pausing_deploy.py"), rig.folder / "deploy.py")
        for run, model in stock.models.items():
            rig.hub.publish(f"lab/{run}", {model.name: model})

    def declare(self, run):
        self.rig.env["KEY"] = run
        self.rig.defaults["llama_cpp"] = {"prebuilt": str(self.stock.builds[run])}
        self.place(service(model=f"lab/{run}", api_key={"env": "KEY"}, **BABBLE), run)

    def place(self, chat, run):
        self.rig.serve(chat=chat)

    def undisturbed(self, run):
        self.declare(run)
        states = self._converge(run)
        noted = json.loads((self.rig.folder / "operations.json").read_text())
        return Outcome([Operation(*entry) for entry in noted], states)

    def survive(self, run, fault, outcomes):
        """The rerun starts once the service answers, while the broken run's jobs may go on."""
        self.declare(run)
        with fault.strike(self, outcomes[run]) as controller:
            status = controller.wait(600)
            print(output := self.rig.output())
            assert status in fault.statuses and "Traceback" not in output
            self._expect_whole_files(outcomes, fault.spares_records)
        if self.serves and run == "upgrade":
            until(lambda: any(map(self._answers_to, RUNS)), 180)
        states = zip(self.hosts, outcomes[run].states, self._converge(run), strict=True)
        found = [f"{host.name} {line}" for host, *both in states for line in differences(*both)]
        assert not found, "\n".join(found)

    @contextmanager
    def paused(self, number, seconds):
        """Gives the command, and pyinfra's process id, stopped that far into that operation."""
        mark = self.rig.folder / "paused"
        mark.unlink(missing_ok=True)
        controller = self.rig.start("sparkform", "apply", "-y", PAUSE=json.dumps([number, seconds]))
        until(lambda: controller.poll() is not None or _is_stopped(mark), 300, 0.02)
        assert controller.poll() is None, self.rig.output()
        try:
            yield controller, int(mark.read_text())
        finally:
            if _is_stopped(mark):
                os.kill(int(mark.read_text()), signal.SIGCONT)

    def _converge(self, run):
        self.rig.apply()
        assert not self.serves or self._answers_to(run)
        # An offer to peers ends a moment after its run.
        jobs = "systemctl list-units --no-legend 'sparkform.job.*'"
        until(lambda: not any(host.run(jobs).stdout for host in self.hosts), 20, 0.1)
        return [snapshot(host) for host in self.hosts]

    def _answers_to(self, key):
        return completes(self.hosts[0], key=key)

    def _expect_whole_files(self, outcomes, with_records):
        """Each file of sparkform's is, to the byte, one that an undisturbed run leaves."""
        for index, host in enumerate(self.hosts):
            whole = set().union(*(outcome.states[index] for outcome in outcomes.values()))
            strange = (line for line in contents(host) - whole if "sparkform" in line)
            assert not [line for line in strange if not any(p in line for p in _NOT_IN_USE)]
            records = "find /var/lib/sparkform/state -name '*.json' -exec sed -n 1p {} \\; -print"
            lines = host.run(records, check=False).stdout.splitlines()
            assert not with_records or all(json.loads(record)["format"] for record in lines[::2])


class Stocked(Single):
    """Two linked hosts that hold an image and a model, the second by copying."""

    letters, serves = "ab", False

    def __init__(self, rig, stock):
        super().__init__(rig, stock)
        rig.lab.cable((A, 0), (B, 1))
        log_in(rig, stock.registry)

    def place(self, chat, run):
        keys = {"images": [f"{self.stock.registry.name}/lab/tool:{run}"], "prefetch": chat["model"]}
        self.rig.declare(a=keys, b=keys, links=[{"hosts": [A, B]}])


class Group(Single):
    """A head and its worker."""

    letters = "ab"

    def __init__(self, rig, stock):
        super().__init__(rig, stock)
        rig.lab.cable((A, 0), (B, 1))

    def place(self, chat, run):
        services = {"chat": chat | {"workers": [B]}}
        self.rig.declare(a={"services": services}, b={}, links=[{"hosts": [A, B]}])


# The cheapest first.
FLEETS = Single, Stocked, Group


def _is_stopped(mark):
    try:
        return ") T " in Path(f"/proc/{int(mark.read_text())}/stat").read_text()
    except (OSError, ValueError):
        return False
