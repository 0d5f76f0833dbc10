"""One run changes a host at a time."""

import os
import select
import time
from contextlib import suppress
from dataclasses import field, replace

from sparkform.agent.paths import DEPLOY_LOCK
from sparkform.agent.protocol import Data, Request
from sparkform.agent.records import Applied, HostRecord, Owner, change_host_record, host_record
from sparkform.agent.system import (
    Failure,
    Json,
    exclusively,
    process_stat,
    read_json,
    write_json,
    write_note,
)

# A cut cable leaves sshd's process alive, so the lock also lapses unless it is renewed.
LEASE_SECONDS = 120
# A killed run's connection lasts until its last command has ended, which a look at a job does soon.
_LAST_COMMAND_SECONDS = 4
_PARENT, _START_TIME = 2, 20


class Requester(Data):
    """For whom a run changes a host."""

    fleet: Owner | None = None
    takes_over: bool = False
    # Set by a converge, which alone adopts a host: its inventory, and the hosts that serve in it.
    rosters: dict[str, dict[str, str]] = field(default_factory=dict)
    # Also set by a converge: itself, and the earlier runs whose files it was found to have.
    applied: Applied | None = None
    follows: set[str] = field(default_factory=set)
    overwrites: bool = False

    def settled(self, record: HostRecord) -> HostRecord:
        """Give a host's record as this run leaves it."""
        if objection(record.owner, self.fleet):
            return replace(record, owner=self.fleet, rosters=self.rosters)
        if self.fleet and self.rosters:
            owner, rosters = record.owner or self.fleet, record.rosters | self.rosters
            return replace(record, owner=owner, rosters=rosters)
        return record


class Holder(Data):
    id: str
    owner: str
    # Only of a controller that is this very machine.
    pid: int | None = None
    requester: Requester = field(default_factory=Requester)


class HoldHost(Request[None]):
    def run(self) -> None:
        """Only what comes before any request: install the agent, hold the lock, note the owner."""


class ReleaseLock(Request[None]):
    def run(self) -> None:
        DEPLOY_LOCK.unlink(missing_ok=True)


def take(holder: Holder) -> None:
    """Take the lock, or renew it."""
    for _ in range(10 * _LAST_COMMAND_SECONDS):
        if _current().get("id", holder.id) == holder.id:
            break
        time.sleep(0.1)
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
        _settle_owner(holder.requester)
        since = held.get("since", time.strftime("%Y-%m-%d %H:%M:%S %Z"))
        started = process_stat(anchor)[_START_TIME]
        taken = {"pid": anchor, "started": started, "since": since, "renewed": time.monotonic()}
        lock = {"id": holder.id, "owner": holder.owner} | taken
        # A run that holds the host must hear how its switch ends, even if /run has filled.
        write = write_note if held else write_json
        write(DEPLOY_LOCK, lock)


def objection(owner: Owner | None, fleet: Owner | None, host: str = "it") -> tuple[str, str] | None:
    """Say why a fleet may not change a host that has this owner, and what to do."""
    if not owner or (fleet and fleet.id == owner.id):
        return None
    whose = "another fleet" if fleet else "a fleet, and this folder has no fleet.id"
    return f"{host} belongs to {whose}: it was claimed by {owner.label}", (
        "If this folder is a clone of that one, commit fleet.id there and pull it here. If not, "
        "`sparkform apply --take-over` takes the host, and removes the services that this fleet "
        "does not declare"
    )


def _settle_owner(requester: Requester) -> None:
    found = host_record()
    if (cause := objection(found.owner, requester.fleet)) and not requester.takes_over:
        raise Failure(". ".join(cause))
    own, last = requester.applied, found.applied
    if own and last and last.run not in (own.run, *requester.follows):
        raise Failure(f"{last.by} has changed it since this run read it; rerun")
    if (settled := requester.settled(found)) != found:
        with change_host_record() as record:
            record.owner, record.rosters = settled.owner, settled.rosters
    if own and own != last:
        # A full disk must not keep out the run that mends it. Each later request tries again.
        with suppress(OSError), change_host_record() as record:
            record.applied = own


def is_held_by(run_id: str) -> bool:
    return _current().get("id") == run_id


def _current() -> Json:
    """The lock, if the run that took it is still there."""
    try:
        held = read_json(DEPLOY_LOCK)
    except ValueError:
        return {}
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
