"""Lay out HAProxy's configuration, reload it, and keep it in step with the host's interfaces.

Only a run words a new one. A start and the watch use the text that HAProxy last took.
"""

import argparse
import re
import socket
import time
from contextlib import suppress
from pathlib import Path

from sparkform.agent.network import devices
from sparkform.agent.paths import APP_BRIDGE, GATEWAY, GATEWAY_UNIT
from sparkform.agent.protocol import Request
from sparkform.agent.system import Failure, exclusively, if_free, read_text, run, tail, write_file
from sparkform.agent.systemd import unit_state
from sparkform.resources.gateway.host import haproxy, wire
from sparkform.resources.gateway.host.config import config_text, files_beside, with_addresses
from sparkform.resources.gateway.records import Routing, stored_routing, stored_text
from sparkform.resources.units.host import traffic
from sparkform.resources.units.host.lifecycle import log_of
from sparkform.resources.units.host.probe import Deadline
from sparkform.resources.units.host.starts import note_stage

PROGRAM = "/usr/sbin/haproxy"
CONFIG, LOCK = GATEWAY / "haproxy.cfg", GATEWAY / "config.lock"
_RELOAD_SECONDS = 15
_OF_INTERFACES = r"(?m)^(# Interface|  bind \S+ interface) .*\n"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("gateway")
    parser.add_argument("moment", choices=("starting", "started"))
    if parser.parse_args(arguments).moment == "starting":
        if not (routing := stored_routing()):
            raise Failure("its routes are lost; `sparkform apply` writes them again")
        lay_out(routing, _for_this_host(routing, stored_text() or config_text(routing)))
        return
    deadline = Deadline(_RELOAD_SECONDS)
    while not haproxy.worker():
        deadline.pause("listened", 0.02)
    traffic.admit()
    note_stage(GATEWAY_UNIT, "ready")


def lay_out(routing: Routing, text: str) -> None:
    """Write only what differs, so that a restart needs no room in /run."""
    files = files_beside(routing) | {str(CONFIG): text}
    for name, content in files.items():
        if read_text(path := Path(name)) != content:
            write_file(path, content, 0o644 if path == wire.READER_SETTINGS else 0o600)


def apply_config(routing: Routing, worded: str) -> None:
    """Have HAProxy check it, and then reload if it runs."""
    texts = [_for_this_host(routing, worded)]
    indexes = set(re.findall(r"(?m)^# Interface (\S+) (\d+)", f"{read_text(CONFIG)}\n{texts[0]}"))
    if len(indexes) > len(dict(indexes)):
        # It would hand the socket of an interface that has gone on to the next process.
        texts.insert(0, worded)
    for text in texts:
        lay_out(routing, text)
        if (checked := run(PROGRAM, "-c", "-f", CONFIG, check=False)).returncode:
            raise Failure("HAProxy rejects its configuration", tail(checked.stdout))
        _reload()


class Reload(Request[None]):
    """Start it anew while its sockets stay open, and the old process finishes its requests."""

    def run(self) -> None:
        with exclusively(LOCK):
            _reload()


def _reload() -> None:
    """The old process finishes its requests, and goes on serving if the new one cannot start."""
    state, since = unit_state(GATEWAY_UNIT), time.time()
    if state["ActiveState"] != "active":
        return
    if not haproxy.reload(int(state["MainPID"]), _RELOAD_SECONDS):
        log = log_of(state["InvocationID"], since)
        raise Failure("HAProxy did not load the new configuration", log)
    traffic.admit()


def follow(waits: bool = False) -> None:
    """Reload it if an interface has come, gone or moved, or if a change of routes broke off."""
    if not stored_routing():
        return
    with exclusively(LOCK) if waits else if_free(LOCK) as is_free:
        if (waits or is_free) and (routing := stored_routing()):
            running, text = haproxy.worker().get("description", routing.digest), read_text(CONFIG)
            # An earlier release's stays as it runs, until a run words it anew.
            worded = stored_text() or re.sub(_OF_INTERFACES, "", text) or config_text(routing)
            is_behind = routing.wording and running != routing.digest
            if is_behind or _lines(text) != _lines(_for_this_host(routing, worded)):
                apply_config(routing, worded)


def _lines(text: str) -> list[str]:
    return sorted(text.splitlines())


def _for_this_host(routing: Routing, worded: str) -> str:
    """An interface that is made anew has another index, and needs a new socket."""
    heading, addresses = "", {}
    for name in sorted({routing.listen, APP_BRIDGE} - {"localhost", "lan"}):
        with suppress(OSError, Failure):
            index = socket.if_nametoindex(name)
            (device,) = devices("show", name)
            usable = (a for a in device.addresses if a.is_global and not a.is_tentative)
            addresses[name] = [str(a.value.ip) for a in usable]
            heading += f"# Interface {name} {index}\n"
    return heading + with_addresses(worded, routing, addresses)
