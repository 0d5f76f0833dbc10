"""Ask the person at the controller."""

import getpass
import os
import select
import sys
from contextlib import suppress

_SECONDS_FOR_A_PIPE = 10


def has_terminal() -> bool:
    with suppress(OSError):
        os.close(os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY))
        return True
    return False


def ask_password(prompt: str) -> str | None:
    """At the terminal, or else from a line that is piped in. None if there is neither."""
    with suppress(OSError, EOFError):
        if has_terminal():
            return getpass.getpass(prompt)
        if select.select([sys.stdin], [], [], _SECONDS_FOR_A_PIPE)[0]:
            # Unbuffered, so that the next host's line is still seen to be waiting.
            with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as piped:
                return os.fsdecode(piped.readline()).rstrip("\r\n") or None
    return None
