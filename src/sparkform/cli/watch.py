"""`status --watch`: read each host every few seconds, and draw them until Ctrl-C."""

import sys
import time
from argparse import Namespace
from contextlib import suppress
from threading import Event, Lock, Thread

from rich.live import Live

from sparkform.cli.select_service import selected_nodes
from sparkform.resources.units.plan import query
from sparkform.resources.workloads.kind import kind_of
from sparkform.spec import BadInput
from sparkform.spec.problems import Place
from sparkform.ssh.shell import Shell
from sparkform.verbs.live.facts import ReadLoads, TakeReading
from sparkform.verbs.live.history import History
from sparkform.verbs.live.view import fleet_view
from sparkform.verbs.status.workloads import shown

_SECONDS = 2


def watch(options: Namespace) -> int:
    if options.json or options.report or not sys.stdout.isatty():
        cause = "needs a terminal, and goes with neither --json nor --report"
        raise BadInput.at(Place(key="--watch"), cause, "run it by itself, or leave it out")
    drawing, ended = Lock(), Event()
    readers = [_Reader(History(node), drawing, ended) for node in selected_nodes(options)]
    with suppress(KeyboardInterrupt):
        try:
            for reader in readers:
                reader.start()
            # A login may ask for a password, which the view would draw over.
            for reader in readers:
                reader.has_tried.wait()
            with Live(screen=True, auto_refresh=False) as live:
                while True:
                    with drawing:
                        view = fleet_view((one.history for one in readers), live.console.width)
                    live.update(view, refresh=True)
                    time.sleep(_SECONDS / 2)
        finally:
            ended.set()
            for reader in readers:
                reader.close()
    return 0


class _Reader(Thread):
    """Logs in again whenever its host is lost, as at a reboot."""

    def __init__(self, history: History, drawing: Lock, ended: Event) -> None:
        super().__init__(daemon=True)
        self.history, self.has_tried = history, Event()
        self._drawing, self._ended = drawing, ended
        self._shell: Shell | None = None
        self._password: str | None = None

    def run(self) -> None:
        while not self._ended.is_set():
            try:
                self._read()
            except OSError as error:
                name = self.history.node.name
                self.history.loss = str(error).removeprefix(name).lstrip(": ").partition("\n")[0]
                self.close()
            finally:
                self.has_tried.set()
            self._ended.wait(_SECONDS)

    def close(self) -> None:
        shell, self._shell = self._shell, None
        if shell:
            self._password = shell.password or self._password
            shell.close()

    def _read(self) -> None:
        node, earlier = self.history.node, self.history.readings
        self._shell = shell = self._shell or Shell(node.name, node.spec, say=lambda text: None)
        shell.offered = self._password
        workloads = shown(node, earlier[-1].units) if earlier else node.workloads
        loads = ReadLoads([kind_of(one).load(one) for one in workloads], node.spec.uses_gpu)
        reading = shell.read(TakeReading(query(node), node.spec.storage, loads), as_root=True)
        with self._drawing:
            self.history.add(reading)
