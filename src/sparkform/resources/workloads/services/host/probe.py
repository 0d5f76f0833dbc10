"""Runs once an engine has started. Its unit becomes active only if the engine answers."""

import argparse
import re
import socket
import time
from dataclasses import replace
from pathlib import Path

from sparkform.agent.network import request
from sparkform.agent.protocol import attempt
from sparkform.agent.system import Failure, processes_in
from sparkform.resources.units.host import traffic
from sparkform.resources.units.host.probe import Deadline, listening_address
from sparkform.resources.units.host.starts import read_start, write_start
from sparkform.resources.units.records import record_of
from sparkform.resources.workloads.services.host.health_request import is_answer, is_path, question
from sparkform.resources.workloads.services.host.open_routes import FindOpenRoutes

WORKER, RANK = "worker", "rank"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("probe")
    parser.add_argument("unit")
    parser.add_argument("--task", required=True, help=f"or {WORKER}, {RANK}, or a path to ask")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--timeout", type=int, required=True)
    parser.add_argument("--model", help="the name that requests must give")
    parser.add_argument("--slice", help="where its container's processes are")
    parser.add_argument("--key-file")
    parser.add_argument("--patience", type=int, help="ignored; the first release's units give it")
    options = parser.parse_args(arguments)
    deadline, group = Deadline(options.timeout), options.slice and f"/{re.escape(options.slice)}/"

    def pause(until: str) -> None:
        if group and read_start(options.unit).stage != "loading":
            # Its ranks are still gathering.
            deadline.restart()
        deadline.pause(until, 0.5 if group else 0.1)

    while not listening_address(options.port, processes_in(group) if group else {deadline.pid}):
        pause("listened")
    if options.task == WORKER:
        _check_firewall()
    elif options.task != RANK:
        key = Path(options.key_file).read_text().strip() if options.key_file else None
        if is_path(path := options.task):
            while not is_answer(path, *(reply := request(options.port, path, key=key))):
                pause(f"answered at {path} (HTTP {reply[0]})")
        else:
            # Some other servers have no such route, or want their key for it.
            while request(options.port, "/health")[0] not in (200, 401, 404):
                pause("loaded its model")
            seconds = max(deadline.at - time.monotonic(), 60)
            _check_answer(options.port, options.task, options.model, key, seconds)
        if key and _is_new(options.unit) and (routes := FindOpenRoutes(options.port).run()):
            raise Failure(f"it asks for no API key on {', '.join(routes)}")
    write_start(options.unit, replace(read_start(options.unit), stage="ready"))
    # So other gateways learn of it at once. Whatever fails here, a request or the watch does again.
    attempt(traffic.admit)


def _is_new(unit: str) -> bool:
    """A version that has answered must go on starting, at boot and after a rollback."""
    return not record_of(unit).is_current(read_start(unit).revision)


def _check_answer(port: int, task: str, model: str | None, key: str | None, timeout: float) -> None:
    status, text = request(port, *question(task, model), key, timeout)
    if not is_answer(task, status, text):
        raise Failure(f"it loaded, but gave no answer to its {task} request: {status} {text[:300]}")
    if key and request(port, *question(task, model))[0] != 401:
        raise Failure("it does not enforce its API key")


def _check_firewall() -> None:
    """systemd only warns where it cannot filter addresses, and RPC has no other defence."""
    with socket.socket(type=socket.SOCK_DGRAM) as trial:
        try:
            trial.sendto(b"", ("127.0.0.1", 9))
        except PermissionError:
            return
    raise Failure("this kernel does not enforce IPAddressDeny, so the worker would admit anyone")
