"""One run changes a host at a time."""

import os
import select
import time

from sparkform.agent.paths import DEPLOY_LOCK
from sparkform.agent.protocol import Data, Request
from sparkform.agent.system import Failure, Json, exclusively, process_stat, read_json, write_json

# A cut cable leaves sshd's process alive, so the lock also lapses unless it is renewed.
LEASE_SECONDS = 120
_PARENT, _START_TIME = 2, 20


class Holder(Data):
    id: str
    owner: str
    # Only of a controller that is this very machine.
    pid: int | None = None


class RenewLock(Request[None]):
    def run(self) -> None:
        """Any request renews it."""


class ReleaseLock(Request[None]):
    def run(self) -> None:
        DEPLOY_LOCK.unlink(missing_ok=True)


def take(holder: Holder) -> None:
    """Take the lock, or renew it."""
    with exclusively(DEPLOY_LOCK.with_suffix(".lock")):
        held = _current()
        if held and held["id"] != holder.id:
            raise Failure(
                f"another run holds this host: {held['owner']}, since {held['since']}; "
                "wait for it to end"
            )
        anchor = holder.pid or _ssh_connection()
        if _caller_is_gone():
            # Its connection is no longer among its ancestors, so nothing would free the lock.
            raise Failure("the run that sent this has ended")
        since = held.get("since", time.strftime("%Y-%m-%d %H:%M:%S %Z"))
        started = process_stat(anchor)[_START_TIME]
        taken = {"pid": anchor, "started": started, "since": since, "renewed": time.monotonic()}
        write_json(DEPLOY_LOCK, vars(holder) | taken)


def is_held_by(run_id: str) -> bool:
    return _current().get("id") == run_id


def _current() -> Json:
    """The lock, if the run that took it is still there."""
    held = read_json(DEPLOY_LOCK)
    stat = process_stat(held["pid"]) if held else []
    if stat and stat[_START_TIME] == held["started"]:
        return held if time.monotonic() - held["renewed"] < LEASE_SECONDS else {}
    return {}


def _ssh_connection() -> int:
    """The sshd process that ends with the controller's connection; failing that, init."""
    pid = os.getppid()
    while pid > 1 and not (stat := process_stat(pid))[0].startswith("sshd"):
        pid = int(stat[_PARENT])
    return max(pid, 1)


def _caller_is_gone() -> bool:
    reply = select.poll()
    reply.register(1, select.POLLERR | select.POLLHUP)
    return bool(reply.poll(0))
