"""One login to a host, which all of its commands share."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from sparkform.ssh.login import log_in
from sparkform.ssh.route import Route

ASK_EVERY, SILENT_SECONDS = 10, 60


class Connection:
    """Open, or else `Unreachable`. It ends with this process, however that ends."""

    def __init__(self, route: Route, say: Callable[[str], None]) -> None:
        self.route, self.loss, self._say = route, "the connection was lost", say
        # Short, since a socket's path is limited to about 100 bytes.
        self._folder = TemporaryDirectory(prefix="sparkform-ssh-", dir="/tmp")
        self._children: list[subprocess.Popen[bytes]] = []
        try:
            self._echo, self._socket = log_in(route, Path(self._folder.name), say)
        except BaseException:
            self._folder.cleanup()
            raise
        Thread(target=self._hang_up_on_silence, daemon=True).start()

    @property
    def is_open(self) -> bool:
        return self._echo.child.poll() is None

    @property
    def argv(self) -> list[str]:
        """`ssh`, up to its host. It logs in by itself if the server allows no further session."""
        options = "-oControlMaster=no", "-oBatchMode=yes", "-oStrictHostKeyChecking=yes"
        return ["ssh", *self._socket, *options, *self.route.plain_options]

    def start(self, *words: str, **streams: Any) -> "subprocess.Popen[bytes]":
        if not self.is_open:
            raise ConnectionError(self.loss)
        # In a session of its own, which a Ctrl-C does not reach.
        child = subprocess.Popen([*self.argv, *words], start_new_session=True, **streams)
        self._children = [*(c for c in self._children if c.poll() is None), child]
        return child

    def close(self) -> None:
        for child in self._children:
            child.kill()
        self._echo.child.terminate()
        try:
            self._echo.child.wait(1)
        except subprocess.TimeoutExpired:
            self._echo.child.kill()
        self._folder.cleanup()

    def _hang_up_on_silence(self) -> None:
        """TCP alone would take a quarter of an hour to notice, and say nothing meanwhile."""
        replies = self._echo.output()

        def ask() -> None:
            with suppress(OSError):
                self._echo.stdin.write(b"\n")
                self._echo.stdin.flush()
                next(replies, None)

        while self.is_open:
            time.sleep(ASK_EVERY)
            (asking := Thread(target=ask, daemon=True)).start()
            # Counted, and not timed: this machine may itself sleep, or wait at a prompt.
            for seconds in range(1, SILENT_SECONDS + 1):
                asking.join(1)
                if not asking.is_alive():
                    break
                if seconds == SILENT_SECONDS // 4:
                    self._say(f"silent for {seconds} s; it is given up at {SILENT_SECONDS}")
            else:
                self.loss = f"it was silent for {SILENT_SECONDS} s, so its connection was closed"
                self.close()
        self._echo.end()
