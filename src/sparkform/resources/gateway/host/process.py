"""Start HAProxy's configuration, reload it, and keep it in step with the host."""

import argparse
import json
import os
import re
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

from sparkform.agent import haproxy
from sparkform.agent.paths import APP_BRIDGE, GATEWAY, GATEWAY_UNIT
from sparkform.agent.system import Failure, exclusively, if_free, read_text, run, tail, write_file
from sparkform.agent.systemd import unit_state
from sparkform.resources.gateway.host.config import config_text, files_beside
from sparkform.resources.gateway.records import Routing, stored_routing
from sparkform.resources.units.host import traffic
from sparkform.resources.units.host.lifecycle import log_of
from sparkform.resources.units.host.probe import Deadline
from sparkform.resources.units.host.starts import note_stage

PROGRAM = "/usr/sbin/haproxy"
CONFIG, LOCK = GATEWAY / "haproxy.cfg", GATEWAY / "config.lock"
_RELOAD_SECONDS = 15


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("gateway")
    parser.add_argument("moment", choices=("starting", "started"))
    if parser.parse_args(arguments).moment == "starting":
        if not (routing := stored_routing()):
            raise Failure("its routes are lost; `sparkform apply` writes them again")
        lay_out(routing)
        return
    deadline = Deadline(_RELOAD_SECONDS)
    while not worker():
        deadline.pause("listened", 0.02)
    traffic.admit()
    note_stage(GATEWAY_UNIT, "ready")


def worker() -> dict[str, str]:
    """Give what the process that takes new requests says of itself; nothing if there is none."""
    return dict(re.findall(r"(?m)^(Pid|description): (\w+)", haproxy.command("show info")))


def lay_out(routing: Routing, text: str = "") -> None:
    """Write only what differs, so that a restart needs no room in /run."""
    files = files_beside(routing) | {str(CONFIG): text or _text_for(routing)}
    for name, content in files.items():
        if read_text(path := Path(name)) != content:
            write_file(path, content, 0o600)


def take_up(routing: Routing) -> None:
    """Have HAProxy check it, and then reload if it runs."""
    texts = [_text_for(routing)]
    indexes = set(re.findall(r"(?m)^# Interface (\S+) (\d+)", f"{read_text(CONFIG)}\n{texts[0]}"))
    if len(indexes) > len(dict(indexes)):
        # It would hand the socket of an interface that has gone on to the next process.
        texts.insert(0, config_text(routing))
    for text in texts:
        lay_out(routing, text)
        if (checked := run(PROGRAM, "-c", "-f", CONFIG, check=False)).returncode:
            raise Failure("HAProxy rejects its configuration", tail(checked.stdout))
        _reload()


def _reload() -> None:
    """The old process finishes its requests, and goes on serving if the new one cannot start."""
    state, since = unit_state(GATEWAY_UNIT), time.time()
    if state["ActiveState"] != "active":
        return
    before, deadline = worker().get("Pid"), time.monotonic() + _RELOAD_SECONDS
    os.kill(int(state["MainPID"]), signal.SIGUSR2)
    while worker().get("Pid") in (before, None):
        if time.monotonic() > deadline:
            raise Failure("HAProxy did not take it up", log_of(state["InvocationID"], since))
        time.sleep(0.02)
    traffic.admit()


def follow(waits: bool = False) -> None:
    """Reload it if an interface has come, gone or moved, or if a change of routes broke off."""
    if not stored_routing():
        return
    with exclusively(LOCK) if waits else if_free(LOCK) as is_free:
        if (waits or is_free) and (routing := stored_routing()):
            running = worker().get("description", routing.digest)
            if running != routing.digest or read_text(CONFIG) != _text_for(routing):
                take_up(routing)


def _text_for(routing: Routing) -> str:
    """An interface that is made anew has another index, and needs a new socket."""
    heading, addresses = "", {}
    for name in sorted({routing.listen, APP_BRIDGE} - {"localhost", "lan"}):
        with suppress(OSError, Failure):
            index = socket.if_nametoindex(name)
            (found,) = json.loads(run("ip", "-json", "address", "show", name).stdout)
            usable = (a for a in found["addr_info"] if a["scope"] == "global")
            addresses[name] = [a["local"] for a in usable if not a.get("tentative")]
            heading += f"# Interface {name} {index}\n"
    return heading + config_text(routing, addresses)
