"""A stand-in for systemd, under which a switch runs with no root and any of its steps can fail.

It follows systemctl(1) and systemd.unit(5): a loaded unit's file is read again only at a reload,
/run/systemd/system.control outranks /etc, and starting an active unit does nothing. It runs the
real check before each start. A program named /bad never answers, and /dies answers and then ends.
"""

import errno
import os
import re
import shlex
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import count
from pathlib import Path
from types import SimpleNamespace

from sparkform.agent import paths, system
from sparkform.agent.systemd import inspected_units
from sparkform.resources.units import facts
from sparkform.resources.units.facts import ReadUnits
from sparkform.resources.units.host import lifecycle, prestart
from sparkform.resources.units.host.probe import Probe
from sparkform.resources.units.host.starts import note_stage
from sparkform.resources.units.secret_files import SALT
from support.host_paths import agent_modules


@dataclass
class Process:
    text: str
    invocation: str
    answers: bool


class Systemd:
    def __init__(self, root, monkeypatch):
        self.root, self.loaded, self.processes = root, {}, {}
        # Each command and change of a file so far, and what decides whether one fails.
        self.steps, self.fails = [], lambda step: False
        # The most that the running programs have claimed together.
        self.peak = 0
        self._ids, self._now, self._monkeypatch = count(1), 0, monkeypatch
        commands = SimpleNamespace(**vars(subprocess) | {"run": self._run, "Popen": self._spawn})
        for module in (system, lifecycle):
            monkeypatch.setattr(module, "subprocess", commands)
        clock = SimpleNamespace(monotonic=lambda: self._now, sleep=self._sleep)
        monkeypatch.setattr(lifecycle, "time", clock)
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
        inspected_units.cache_clear()
        return ReadUnits(SALT, gpu=False).run()

    def answering(self):
        """The program of each unit that answers."""
        return {unit: _program(one.text) for unit, one in self.processes.items() if one.answers}

    def reboot(self):
        for path in (self.root / "run").rglob("*.service*"):
            path.unlink()
        self.loaded, self.processes = {}, {}
        for path in sorted(paths.UNITS.glob("*.wants/*")):
            self.start(path.name)

    def start(self, unit):
        if unit in self.answering():
            return 0
        if not (loaded := self.loaded.get(unit) or self._file(unit)):
            return 5
        self.loaded[unit], invocation, text = loaded, f"{next(self._ids):032x}", loaded[1]
        self.processes[unit] = process = Process(text, invocation, answers=False)
        gate = re.search(r"onhost\.pyz gate (.*)", text.replace("\\\n", " "))[1]
        self._monkeypatch.setenv("INVOCATION_ID", invocation)
        # These run in the unit, and are no steps of a switch.
        before, self.steps, self.fails = (self.steps, self.fails), [], lambda step: False
        try:
            self.gate(shlex.split(gate))
            self.peak = max(self.peak, sum(_claim(one.text) for one in self.processes.values()))
            process.answers = self.launch(unit, text)
            note_stage(unit, "ready" if process.answers else "loading")
        except (system.Failure, OSError):
            process.answers = False
        finally:
            self.steps, self.fails = before
        return 0 if process.answers else 1

    def gate(self, arguments):
        prestart.main(arguments)

    def launch(self, unit, text):
        """Run a unit's program, and tell whether it answers."""
        return _program(text) != "/bad"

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

    def _spawn(self, argv, **options):
        status = self._run(argv).returncode
        return SimpleNamespace(poll=lambda: status, returncode=status)

    def _run(self, argv, **options):
        program, *words = map(str, argv)
        if self._is_failing(" ".join([program, *words])):
            return subprocess.CompletedProcess(argv, 1, "Connection timed out")
        if program == "journalctl":
            return subprocess.CompletedProcess(argv, 0, "the unit's log")
        if program == "ss":
            return subprocess.CompletedProcess(argv, 0, "")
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
            return self.start(unit)
        if verb == "stop":
            self.processes.pop(unit, None)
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
        known = {*self.loaded, *self.processes}
        return [unit for unit in known if fnmatch(unit, pattern)] if "*" in pattern else [pattern]

    def _shown(self, unit):
        process, loaded = self.processes.get(unit), self.loaded.get(unit)
        activity = ("active", "running") if unit in self.answering() else ("inactive", "dead")
        if process and not process.answers:
            activity = "activating", "auto-restart"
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
