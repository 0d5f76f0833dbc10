"""A workload's journal, merged by time with those of its workers."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import datetime
from queue import Empty, SimpleQueue
from threading import Thread
from typing import NamedTuple

from sparkform.agent.system import Json
from sparkform.cli.durations import seconds_in
from sparkform.cli.exits import FAILED
from sparkform.cli.select_recorded import found_workloads
from sparkform.cli.select_service import selected_nodes
from sparkform.ssh.shell import Shell, print_error

_LINES = 100
_READERS = {"root", "adm", "systemd-journal"}
# How far to look back, through systemd's and sparkform's lines, for the program's own.
_AROUND = 200
# A model's output can reach a log, and must not steer the terminal.
_CONTROL = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class LogEntry(NamedTuple):
    microseconds: int
    host: str
    message: str
    cursor: str
    # Whether the unit's program wrote it, and not systemd or sparkform.
    is_own: bool


class Journal:
    def __init__(self, shell: Shell, units: list[str]) -> None:
        self.shell, self.units = shell, units
        self.as_root = not _READERS.intersection(shell.run(["id", "-nG"]).split())

    def read(self, *options: str) -> Iterable[LogEntry]:
        argv = ["journalctl", "--quiet", "--all", "--output=json", "--output-fields=MESSAGE,_PID"]
        argv += [*(f"--unit={unit}" for unit in self.units), *options]
        lines = self.shell.lines(argv, as_root=self.as_root)
        return (_entry(self.shell.name, json.loads(line)) for line in lines if line.endswith("\n"))


def logs(options: Namespace) -> int:
    seconds = options.since and seconds_in(options.since, "--since")
    count = _LINES if options.lines is None and not seconds else options.lines
    selection = [f"--since=-{seconds}s"] if seconds else []
    selection += [] if count is None else [f"--lines={count + _AROUND}"]
    fleet = (nodes := selected_nodes(options))[0].fleet
    units: dict[str, list[str]] = {}
    for workload in found_workloads(options.service, nodes):
        for host, unit in workload.journals():
            units.setdefault(host, []).append(unit)
    width, status = max(map(len, units)), 0
    with ExitStack() as stack:
        pasts: dict[Journal, list[LogEntry]] = {}
        for name, names in units.items():
            try:
                shell = stack.enter_context(Shell(name, fleet.hosts[name]))
                journal = Journal(shell, names)
                pasts[journal] = list(journal.read(*selection))
            except OSError as error:
                # A dead worker is when the other journals are wanted most.
                print_error(name, error)
                status = FAILED
        shown = (past if count is None else latest(past, count) for past in pasts.values())
        _show([entry for past in shown for entry in past], width)
        if options.follow:
            with suppress(KeyboardInterrupt):
                status |= _follow(pasts, width)
        elif not status and not any(pasts.values()):
            why = f" in the last {options.since}." if seconds else ". Has `sparkform apply` run?"
            print(f"Nothing was logged{why}", file=sys.stderr)
    return status


def latest(entries: list[LogEntry], count: int) -> list[LogEntry]:
    """Give the last `count`. If none of them is the program's own, half give way to its last."""
    shown, own = entries[max(len(entries) - count, 0) :], [e for e in entries if e.is_own]
    if any(entry.is_own for entry in shown):
        return shown
    earlier = own[max(len(own) - (count + 1) // 2, 0) :]
    return earlier + shown[len(earlier) :]


def _follow(pasts: dict[Journal, list[LogEntry]], width: int) -> int:
    """Returns only once every host is lost."""
    arrivals: SimpleQueue[LogEntry] = SimpleQueue()

    def relay(journal: Journal, past: list[LogEntry]) -> None:
        start = [f"--after-cursor={past[-1].cursor}", "--no-tail"] if past else ["--lines=0"]
        try:
            for entry in journal.read("--follow", *start):
                arrivals.put(entry)
        except OSError as error:
            if is_watching:
                print_error(journal.shell.name, error)

    is_watching = True
    threads = [Thread(target=relay, args=pair, daemon=True) for pair in pasts.items()]
    try:
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads) or not arrivals.empty():
            with suppress(Empty):
                _show([arrivals.get(timeout=0.5)], width)
    finally:
        is_watching = False
    return FAILED


def _entry(host: str, fields: Json) -> LogEntry:
    message = fields.get("MESSAGE") or ""
    # The journal gives a list of bytes for whatever is not printable text.
    text = message if isinstance(message, str) else bytes(message).decode(errors="replace")
    when = int(fields["__REALTIME_TIMESTAMP"])
    is_own = fields.get("_PID") != "1" and not text.startswith("sparkform: ")
    return LogEntry(when, host, _CONTROL.sub("", text), fields["__CURSOR"], is_own)


def _show(entries: list[LogEntry], width: int) -> None:
    for entry in sorted(entries, key=lambda entry: entry.microseconds):
        when = datetime.fromtimestamp(entry.microseconds / 10**6).isoformat(" ", "milliseconds")
        print(f"{when} {entry.host:{width}} | {entry.message}", flush=True)
