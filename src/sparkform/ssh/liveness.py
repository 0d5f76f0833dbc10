"""Notice a host that has gone silent. TCP alone would take a quarter of an hour."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from paramiko import SSHException, Transport

ASK_EVERY, SILENT_SECONDS = 10, 60


def hang_up_on_silence(transport: Transport, tell: Callable[[int], None] = lambda _: None) -> None:
    """Keep asking the server for a sign of life. `tell` hears each second of its silence."""

    def ask() -> None:
        with suppress(OSError, EOFError, SSHException):
            transport.global_request("keepalive@openssh.com", wait=True)

    def watch() -> None:
        while transport.is_active():
            time.sleep(ASK_EVERY)
            (asking := threading.Thread(target=ask, daemon=True)).start()
            # Counted, and not timed: this machine may itself sleep, or wait at a prompt.
            for seconds in range(1, SILENT_SECONDS + 1):
                asking.join(1)
                if not asking.is_alive():
                    break
                tell(seconds)
            else:
                transport.close()

    threading.Thread(target=watch, daemon=True).start()
