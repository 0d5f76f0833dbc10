"""Talk to the gateway's HAProxy while it runs."""

import os
import re
import signal
import socket
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from sparkform.agent.paths import GATEWAY
from sparkform.agent.system import read_text

CONTROL = GATEWAY / "control"
# Gives each route its engine's key. The file has none: they are set while HAProxy runs.
ENGINE_KEYS = GATEWAY / "keys.map"
# Has the states of this host's models, likewise.
OWN_STATES = GATEWAY / "states.map"
# One command line must stay short of HAProxy's limit on its words.
_BATCH = 30


def route_of(alias: str) -> str:
    """Name an alias in words that HAProxy's configuration takes. It hashes a request's alike."""
    return sha256(alias.encode()).hexdigest()[:16].upper()


def command(*commands: str) -> str:
    """Empty if the gateway does not answer."""
    replies = []
    try:
        for start in range(0, len(commands), _BATCH):
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(3)
                connection.connect(str(CONTROL))
                connection.sendall(f"{';'.join(commands[start : start + _BATCH])}\n".encode())
                replies.append(connection.makefile(errors="replace").read())
    except OSError:
        return ""
    return "".join(replies)


def worker() -> dict[str, str]:
    """Give what the process that takes new requests says of itself; nothing if there is none."""
    return dict(re.findall(r"(?m)^(Pid|description): (\w+)", command("show info")))


def reload(master: int, seconds: float) -> bool:
    """Have it read its configuration again, and tell whether a new process took over in time."""
    deadline = time.monotonic() + seconds

    def until(condition: Callable[[], bool]) -> bool:
        while not (is_so := condition()) and time.monotonic() < deadline:
            time.sleep(0.01)
        return is_so

    # It ignores the signal for a moment after each start and reload, though its worker answers.
    if not until(lambda: _catches(master, signal.SIGUSR2)):
        return False
    before = worker().get("Pid")
    os.kill(master, signal.SIGUSR2)
    return until(lambda: worker().get("Pid") not in (before, None))


def _catches(pid: int, number: int) -> bool:
    caught = re.search(r"SigCgt:\s+(\w+)", read_text(Path(f"/proc/{pid}/status")))
    return bool(caught and int(caught[1], 16) >> (number - 1) & 1)


def servers() -> dict[str, dict[str, str]]:
    """Give the figures of each server, by BACKEND/SERVER."""
    heading, *rows = command("show stat -1 4 -1").removeprefix("# ").split("\n")
    found = (dict(zip(heading.split(","), row.split(","), strict=False)) for row in rows if row)
    return {f"{row['pxname']}/{row['svname']}": row for row in found}


def engine_of(route: str) -> str:
    return f"serve_{route}/engine"


class Load(NamedTuple):
    in_hand: int
    waiting: int
    # All that have reached the engine since the last reload.
    passed: int


def load_of(route: str, found: Mapping[str, Mapping[str, str]]) -> Load:
    lanes = [row for row in found.values() if row["pxname"] == f"lanes_{route}"]
    held = sum(int(row["scur"]) + int(row["qcur"]) for row in lanes)
    engine = found.get(engine_of(route), {})
    in_hand = int(engine.get("scur", 0))
    return Load(in_hand, max(held - in_hand, 0), int(engine.get("stot", 0)))


def opening(route: str, port: int, key: str | None) -> list[str]:
    """Give the commands that send a route's requests to an engine on loopback."""
    credentials = b64encode(f"Bearer {key}".encode()).decode() if key else "-"
    return [
        f"set map {ENGINE_KEYS} {route} {credentials}",
        f"set server {engine_of(route)} addr 127.0.0.1 port {port}",
        f"set server scrape_{route}/metrics addr 127.0.0.1 port {port}",
        f"enable server {engine_of(route)}",
    ]
