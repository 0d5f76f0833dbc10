"""A stand-in for systemd, under which a switch runs with no root and any of its steps can fail.

It follows systemctl(1) and systemd.unit(5): a loaded unit's file is read again only at a reload,
/run/systemd/system.control outranks /etc, and starting an active unit does nothing. It runs the
real check before each start. A program named /bad never answers, and /dies answers and then ends.

A start is a job, which is first queued and then loads, and which gets on only while the code under
test sleeps or a test looks. Each program that answers has a request in flight at any moment.
"""

import errno
import os
import re
import shlex
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import count
from pathlib import Path
from types import SimpleNamespace

from sparkform.agent import paths, system
from sparkform.agent.systemd import inspected_units
from sparkform.resources.units import facts
from sparkform.resources.units.facts import ReadUnits
from sparkform.resources.units.host import lifecycle, prestart, traffic
from sparkform.resources.units.host.probe import Probe
from sparkform.resources.units.host.starts import note_stage
from sparkform.resources.units.secret_files import SALT
from support.host_paths import agent_modules


@dataclass
class Process:
    text: str
    invocation: str
    answers: bool
    # When someone first looked at its requests in flight.
    watched_since: float | None = None


class Systemd:
    def __init__(self, root, monkeypatch):
        self.root, self.loaded, self.processes = root, {}, {}
        # Each command and change of a file so far, and what decides whether one fails.
        self.steps, self.fails = [], lambda step: False
        # The most that the running programs have claimed together.
        self.peak = 0
        # By unit, whether its start is `queued` or `loading`; and those stopped in mid-request.
        self.jobs, self.cut_short = {}, []
        self._is_starting = False
        self._ids, self._now, self._monkeypatch = count(1), 0, monkeypatch
        commands = SimpleNamespace(**vars(subprocess) | {"run": self._run, "Popen": self._spawn})
        for module in (system, lifecycle):
            monkeypatch.setattr(module, "subprocess", commands)
        clock = SimpleNamespace(monotonic=lambda: self._now, sleep=self._sleep)
        for module in (lifecycle, traffic):
            monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(lifecycle, "add_user", lambda: None)
        # Its programs and ports are only names.
        monkeypatch.setattr(prestart, "unmet_need", lambda version: None)
        monkeypatch.setattr(prestart, "NEEDS_SECONDS", -1)
        for module in (lifecycle, facts):
            monkeypatch.setattr(module, "lack_of_files", lambda version: None)
        monkeypatch.setattr(Probe, "run", lambda probe: None)
        monkeypatch.setattr(os, "posix_fallocate", lambda *span: None)
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
        write = self._fallible("write", _write_file)
        for module in (module for module in agent_modules() if hasattr(module, "write_file")):
            monkeypatch.setattr(module, "write_file", write)
        monkeypatch.setattr(Path, "unlink", self._fallible("delete", Path.unlink))

    def facts(self):
        self.settle()
        inspected_units.cache_clear()
        return ReadUnits(SALT, gpu=False).run()

    def answering(self):
        """The program of each unit that answers, once the starts under way have ended."""
        self.settle()
        return {unit: _program(one.text) for unit, one in self.processes.items() if one.answers}

    def reboot(self):
        for path in (self.root / "run").rglob("*.service*"):
            path.unlink()
        self.loaded, self.processes, self.jobs = {}, {}, {}
        for path in sorted(paths.UNITS.glob("*.wants/*")):
            self.start(path.name)

    def settle(self):
        while self.jobs and not self._is_starting:
            self._advance()

    def start(self, unit):
        """Unless it is a job's, it has loaded by the time that this returns."""
        if unit not in self.jobs:
            self.settle()
        if self._answers(unit):
            return 0
        if not (loaded := self.loaded.get(unit) or self._file(unit)):
            return 5
        self.loaded[unit], invocation, text = loaded, f"{next(self._ids):032x}", loaded[1]
        self.processes[unit] = Process(text, invocation, answers=False)
        gate = re.search(r"onhost\.pyz gate (.*)", text.replace("\\\n", " "))[1]
        self._monkeypatch.setenv("INVOCATION_ID", invocation)
        with self._in_the_unit():
            self.gate(shlex.split(gate))
            self.peak = max(self.peak, sum(_claim(one.text) for one in self.processes.values()))
            if unit in self.jobs:
                self.jobs[unit] = "loading"
            else:
                self._load(unit)
        return 0 if self._answers(unit) else 1

    def gate(self, arguments):
        prestart.main(arguments)

    def launch(self, unit, text):
        """Run a unit's program, and tell whether it answers."""
        return _program(text) != "/bad"

    def _answers(self, unit):
        return unit in self.processes and self.processes[unit].answers

    @contextmanager
    def _in_the_unit(self):
        """What runs there is no step of a switch, and its failure is only the unit's."""
        before, self.steps, self.fails = (self.steps, self.fails), [], lambda step: False
        self._is_starting = True
        try:
            with suppress(system.Failure, OSError):
                yield
        finally:
            (self.steps, self.fails), self._is_starting = before, False

    def _load(self, unit):
        process = self.processes[unit]
        answers = self.launch(unit, process.text)
        note_stage(unit, "ready" if answers else "loading")
        process.answers = answers

    def _advance(self):
        """One loads at a time, and the lowest rank goes next, as the real check has it."""

        def order(unit):
            text = (self.loaded.get(unit) or self._file(unit) or ("", ""))[1]
            return self.jobs[unit] != "loading", re.findall(r"--rank (\S+)", text)

        if self.jobs[unit := min(self.jobs, key=order)] == "loading":
            with self._in_the_unit():
                self._load(unit)
            del self.jobs[unit]
            return
        self._is_starting = True
        try:
            self.start(unit)
        finally:
            self._is_starting = False
            if self.jobs[unit] == "queued":
                del self.jobs[unit]

    def _connections(self, selection):
        """A request lasts until the clock moves, and then another has come."""
        for process in self.processes.values():
            for port in re.findall(r"--port (\d+)", process.text) if process.answers else ():
                if re.search(rf":{port}\b", selection):
                    if process.watched_since is None:
                        process.watched_since = self._now
                    yield f"0 0 127.0.0.1:{port} 127.0.0.1:{self._now}"

    def _is_failing(self, step):
        self.steps.append(step)
        return self.fails(step)

    def _fallible(self, verb, change):
        def attempt(path, *arguments, **options):
            is_own = path.is_relative_to(self.root) and not path.name.startswith(".sparkform-")
            if is_own and self._is_failing(f"{verb} /{path.relative_to(self.root)}"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
            return change(path, *arguments, **options)

        return attempt

    def _sleep(self, seconds):
        self._now += seconds
        for process in self.processes.values():
            process.answers &= _program(process.text) != "/dies"
        if self.jobs:
            self._advance()

    def _spawn(self, argv, **options):
        def poll():
            if child.returncode is None and unit not in self.jobs:
                child.returncode = int(not self._answers(unit))
            return child.returncode

        unit = argv[-1]
        child = SimpleNamespace(poll=poll, returncode=self._run(argv).returncode or None)
        return child

    def _run(self, argv, **options):
        program, *words = map(str, argv)
        if self._is_failing(" ".join([program, *words])):
            return subprocess.CompletedProcess(argv, 1, "Connection timed out")
        if program == "journalctl":
            return subprocess.CompletedProcess(argv, 0, "the unit's log")
        if program == "ss":
            return subprocess.CompletedProcess(
                argv, 0, "\n".join(self._connections(" ".join(words)))
            )
        assert program == "systemctl"
        verb, *units = (word for word in words if not word.startswith("--"))
        if verb == "show":
            names = (name for unit in units for name in self._named(unit))
            return subprocess.CompletedProcess(argv, 0, "\n\n".join(map(self._shown, names)))
        if verb == "daemon-reload":
            self.loaded = {unit: file for unit in self.loaded if (file := self._file(unit))}
        return subprocess.CompletedProcess(argv, sum(self._act(verb, unit) for unit in units), "")

    def _act(self, verb, unit):
        link = paths.UNITS / "multi-user.target.wants" / unit
        if verb == "start":
            if not (self.loaded.get(unit) or self._file(unit)):
                return 5
            if not self._answers(unit):
                self.jobs.setdefault(unit, "queued")
        elif verb == "stop":
            self.jobs.pop(unit, None)
            process = self.processes.pop(unit, None)
            if process and process.answers and process.watched_since in (None, self._now):
                self.cut_short.append(unit)
        elif verb == "enable":
            link.parent.mkdir(exist_ok=True)
            link.touch()
        elif verb == "disable" and link.exists():
            os.unlink(link)  # noqa: PTH108 - Path.unlink counts as a step.
        return 0

    def _file(self, unit):
        found = (folder / unit for folder in (paths.TRIAL_UNITS, paths.UNITS))
        return next(((str(path), path.read_text()) for path in found if path.exists()), None)

    def _named(self, pattern):
        known = {*self.loaded, *self.processes, *self.jobs}
        return [unit for unit in known if fnmatch(unit, pattern)] if "*" in pattern else [pattern]

    def _shown(self, unit):
        process, loaded = self.processes.get(unit), self.loaded.get(unit)
        activity = ("active", "running") if self._answers(unit) else ("inactive", "dead")
        if process and not process.answers:
            activity = (
                "activating",
                "start-post" if self.jobs.get(unit) == "loading" else "auto-restart",
            )
        is_enabled = (paths.UNITS / "multi-user.target.wants" / unit).exists()
        properties = {
            "Id": unit,
            "ActiveState": activity[0],
            "SubState": activity[1],
            "InvocationID": process.invocation if process else "",
            "FragmentPath": loaded[0] if loaded else "",
            "UnitFileState": "enabled" if is_enabled else "disabled",
            "NeedDaemonReload": "yes" if loaded and loaded != self._file(unit) else "no",
            "DropInPaths": "",
            "Job": "1" if unit in self.jobs else "",
            "MainPID": "0",
            "NRestarts": "0",
        }
        return "\n".join(f"{name}={value}" for name, value in properties.items())


def _write_file(path, content, mode=0o644):
    """A fault comes before a write and never within it, so this needs no slow renaming."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        os.unlink(path)  # noqa: PTH108 - Path.unlink counts as a step.
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def _program(text):
    return re.search(r"^ExecStart=(\S+)", text, re.MULTILINE)[1]


def _claim(text):
    return int(re.search(r"--claim (\d+)", text)[1])
