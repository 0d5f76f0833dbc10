"""A fake host's systemd. As with the real one, a start is a job that is queued and takes time."""

import re
import shlex
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch
from select import select
from uuid import uuid4

# The first outranks the others.
_FOLDERS = "/run/systemd/system.control", "/etc/systemd/system", "/usr/lib/systemd/system"
_ENABLED = "/etc/systemd/system"


class Unit:
    def __init__(self, host, name):
        self.host, self.name = host, name
        self.state, self.invocation, self.restarts = ("inactive", "dead"), "", 0
        self.main = self.control = self.listener = None
        self.is_transient, self.files = False, {}
        self.path, self.text = self.on_disk()
        # A stop cancels the starts that were asked for before it.
        self._stops, self._jobs, self._starting = 0, [], None
        self._queue = ThreadPoolExecutor(1)

    def on_disk(self):
        found = (f"{folder}/{self.name}" for folder in _FOLDERS)
        return next(((p, text) for p in found if (text := self.host.read(p))), ("", ""))

    def settings(self, key):
        lines = re.findall(rf"(?m)^{key}=(.*)", self.text.replace("\\\n", " "))
        return [line.replace("%%", "%").replace("$$", "$") for line in lines]

    @property
    def link(self):
        target = next(iter(self.settings("WantedBy")), "multi-user.target")
        return self.host.path(f"{_ENABLED}/{target}.wants/{self.name}")

    @property
    def is_busy(self):
        return not all(job.done() for job in self._jobs)

    def properties(self):
        drop_ins = self.host.path(f"{_ENABLED}/{self.name}.d").glob("*.conf")
        is_stale = not self.is_transient and (self.path, self.text) != self.on_disk()
        # First, so that a job is never seen to have gone before its result shows.
        job = "1" if self.is_busy else ""
        return {
            "Id": self.name,
            "LoadState": "loaded" if self.text else "not-found",
            "ActiveState": self.state[0],
            "SubState": self.state[1],
            "InvocationID": self.invocation,
            "MainPID": main.pid if (main := self.main) and main.is_alive else 0,
            "Job": job,
            "FragmentPath": self.path,
            "NRestarts": self.restarts,
            "UnitFileState": self.text and ("enabled" if self.link.is_symlink() else "disabled"),
            "NeedDaemonReload": "yes" if is_stale else "no",
            "DropInPaths": " ".join(f"{_ENABLED}/{self.name}.d/{p.name}" for p in drop_ins),
        }

    def start(self):
        """Give the job. Its result is whether the unit came up."""
        if not self._starting or self._starting.done():
            self._starting = self._submit(self._start, self._stops)
        return self._starting

    def stop(self):
        self._stops, self._starting = self._stops + 1, None
        if control := self.control:
            control.end()
        return self._submit(self._stop)

    def _submit(self, *work):
        self._jobs = [*(job for job in self._jobs if not job.done()), self._queue.submit(*work)]
        return self._jobs[-1]

    def _start(self, stops):
        if self.state[0] == "active" or stops != self._stops:
            return stops == self._stops
        for name in self.settings("Wants"):
            self.host.systemd.unit(name).start().result()
        self.invocation = uuid4().hex
        is_oneshot = self.settings("Type") == ["oneshot"]
        is_up = self._run_each("ExecStart" if is_oneshot else "ExecStartPre", "start-pre", stops)
        if is_up and not is_oneshot:
            self._launch()
            is_up = self._run_each("ExecStartPost", "start-post", stops)
        if is_up and not is_oneshot:
            self.state = "active", "running"
            self.host.happened("up", self.name)
        elif stops == self._stops:
            self._wind_down(is_clean=is_up)
        return is_up

    def _launch(self):
        for name, _, source in (line.partition(":") for line in self.settings("LoadCredential")):
            self.host.put(f"/run/credentials/{self.name}/{name}", self.host.read(source))
        for path in self.settings("ListenStream"):
            self._listen(self.host.path(path))
        if lines := self.settings("ExecStart"):
            self.host.happened("start", self.name)
            self.main = main = self.host.launch(shlex.split(lines[-1]), self)
            main.when_ended(lambda: self._queue.submit(self._note_end, main))

    def _run_each(self, key, stage, stops):
        self.state = "activating" if stage.startswith("start") else "deactivating", stage
        for line in self.settings(key):
            self.control = self.host.launch(shlex.split(line.lstrip("+")), self)
            if stops != self._stops:
                self.control.end()
            if self.control.wait():
                return False
        return stops == self._stops

    def _note_end(self, main):
        if main is self.main:
            self._wind_down(is_clean=not main.wait())

    def _wind_down(self, is_clean):
        self._stop()
        if self.settings("Restart") == ["always"]:
            # Its next start comes when a test lets time pass.
            self.state = "activating", "auto-restart"
        elif not (is_clean or self.is_transient):
            self.state = "failed", "failed"

    def _stop(self):
        if listener := self.listener:
            self.listener = None
            listener.shutdown(socket.SHUT_RDWR)
        if main := self.main:
            self.main = None
            main.end()
            self.host.happened("stop", self.name)
            self._run_each("ExecStopPost", "stop-post", self._stops)
        self.state = "inactive", "dead"
        return True

    def _listen(self, path):
        def activate():
            with listener:
                while select([listener], [], []) and self.listener is listener:
                    service = self.host.systemd.unit(self.name.replace(".socket", ".service"))
                    service.files = {3: listener.fileno()}
                    if service.start().result() and (main := service.main):
                        main.wait()

        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        self.listener = listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=activate, daemon=True).start()


class Systemd:
    def __init__(self, host):
        self.host, self.units, self._lock = host, {}, threading.RLock()

    def unit(self, name):
        """One that nothing holds on to is read afresh."""
        if not re.search(r"\.(service|socket|timer|slice|target)$", name):
            name += ".service"
        with self._lock:
            if name not in self.units:
                self.units[name] = Unit(self.host, name)
            if not self._is_loaded(unit := self.units[name]) and not unit.is_transient:
                unit.path, unit.text = unit.on_disk()
            return unit

    def boot(self):
        for link in sorted(self.host.path(_ENABLED).glob("*.wants/*")):
            self.unit(link.name).start()

    def halt(self):
        for job in [unit.stop() for unit in list(self.units.values())]:
            job.result()

    def settle(self):
        """Wait for the jobs that are queued."""
        for unit in list(self.units.values()):
            for job in unit._jobs:
                job.result(60)

    def restart_the_failed(self):
        for unit in list(self.units.values()):
            if unit.state[1] == "auto-restart":
                unit.restarts += 1
                unit.start()

    def systemctl(self, *words):
        wanted = [w.partition("=")[2] for w in words if w.startswith("--property=")]
        if "-p" in words:
            at = words.index("-p")
            wanted, words = [words[at + 1]], words[:at] + words[at + 2 :]
        verb, *names = (word for word in words if not word.startswith("-"))
        units = [unit for name in names for unit in self._named(name)]
        if verb == "show":
            keys, line = ",".join(wanted).split(","), "{1}" if "--value" in words else "{0}={1}"
            shown = (unit.properties() for unit in units)
            return "\n\n".join("\n".join(line.format(k, s.get(k, "")) for k in keys) for s in shown)
        if verb in ("is-active", "is-enabled"):
            state = units[0].properties()["ActiveState" if verb == "is-active" else "UnitFileState"]
            return int(state not in ("active", "enabled")), state
        if verb in ("is-system-running", "list-jobs"):
            return "running" if verb == "is-system-running" else ""
        if verb == "reboot":
            return self.host.reboot()
        if verb in ("start", "restart", "enable") and not all(unit.text for unit in units):
            return 5, "Unit not found."
        if verb == "daemon-reload":
            for unit in (unit for unit in list(self.units.values()) if not unit.is_transient):
                unit.path, unit.text = unit.on_disk()
        jobs = [job for unit in units for job in self._act(verb, unit, "--now" in words)]
        return "" if "--no-block" in words or all(job.result() for job in jobs) else (1, "")

    def systemd_run(self, *words):
        options = dict(word.partition("=")[::2] for word in words if word.startswith("--"))
        argv = words[next(n for n, word in enumerate(words) if not word.startswith("--")) :]
        if "--on-active" in options:
            # Soon after the reply has got out.
            return threading.Timer(0.1, self.host.command, [argv]).start()
        if self._is_loaded(unit := self.unit(options["--unit"])):
            return 1, f"Unit {unit.name} was already loaded or has a fragment file."
        unit.is_transient, unit.text = True, f"ExecStart={shlex.join(argv)}"
        unit.start().result()
        return ""

    def _act(self, verb, unit, now):
        """Give the jobs that it takes."""
        if verb == "enable":
            unit.link.parent.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                unit.link.symlink_to(f"../{unit.name}")
        elif verb == "disable":
            unit.link.unlink(missing_ok=True)
        elif verb == "reset-failed":
            unit.restarts = 0
            unit.state = ("inactive", "dead") if unit.state[0] == "failed" else unit.state
        elif verb == "kill" and (main := unit.main):
            main.end()
        is_restart = verb == "restart" or (verb == "try-restart" and unit.state[0] == "active")
        with self._lock:
            if is_restart or verb == "stop" or (now and verb == "disable"):
                stopping = unit.stop()
                return [stopping, unit.start()] if is_restart else [stopping]
            return [unit.start()] if verb == "start" or (now and verb == "enable") else []

    def _is_loaded(self, unit):
        return unit.is_busy or unit.state[0] != "inactive" or unit.link.is_symlink()

    def _named(self, pattern):
        if "*" not in pattern:
            return [self.unit(pattern)]
        units = list(self.units.values())
        return [unit for unit in units if fnmatch(unit.name, pattern) and self._is_loaded(unit)]
