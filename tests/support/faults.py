"""What goes wrong in the campaign. Each `strike` starts a run, and lasts while the fault does."""

import os
import re
import signal
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from support.campaign import Group, Single, Stocked
from support.host_faults import damage_records, fill, full_run_folder, make_room, read_only_etc
from support.hub import Hub

# All that sparkform writes to. On a Spark they share the root file system.
_ON_THE_DISK = "/opt /var/lib/sparkform /etc/sparkform /etc/systemd/system /etc/netplan"
_DISK = "/mnt/disk"


class StubbornHub(Hub):
    """Can hang up on every transfer at an offset, and not only on the next."""

    always_truncate_after = None
    truncate_after = property(lambda self: self.always_truncate_after, lambda self, offset: None)


@dataclass(frozen=True)
class _InAnOperation:
    fleet: type
    # Words of its name.
    operation: str
    # Of the host that it strikes.
    letter: str = "a"
    # The part of the operation that has passed.
    after = 0.5
    # What the run may exit with, and whether its records must be whole afterwards.
    statuses, spares_records = frozenset({1}), True

    def __str__(self):
        what = self.what.format(f"spark-{self.letter}")
        return f"{what} in {self.operation} ({self.fleet.__name__})"

    @contextmanager
    def strike(self, fleet, outcome):
        (number,) = (n for n, o in enumerate(outcome.operations) if self.operation in o.name)
        seconds = outcome.operations[number].seconds * self.after
        with fleet.paused(number, seconds) as (controller, pyinfra):
            self.inflict(fleet.rig.host(self.letter), pyinfra)
        yield controller


class KilledController(_InAnOperation):
    what = "the controller is killed"

    def inflict(self, host, pyinfra):
        os.kill(pyinfra, signal.SIGKILL)


class CutSsh(_InAnOperation):
    what = "SSH to {} is cut"

    def inflict(self, host, pyinfra):
        sockets = host.run("ss -Htnp state established sport = :22").stdout
        sessions = re.findall(r"pid=(\d+)", sockets)
        assert sessions
        host.run(f"kill -9 {' '.join(sessions)}", check=False)


class PowerCut(_InAnOperation):
    what = "{} loses power"

    def inflict(self, host, pyinfra):
        host.power_off()
        host.power_on()


class FullDisk(_InAnOperation):
    what = "the disk of {} fills"
    # Later, the operation might have written all that the run has to write.
    after = 0

    @contextmanager
    def strike(self, fleet, outcome):
        host = fleet.rig.host(self.letter)
        if host.run(f"mountpoint {_DISK}", check=False).returncode:
            host.run(f"mkdir {_DISK} && mount -t tmpfs -o size=4g none {_DISK}")
            for folder in _ON_THE_DISK.split():
                copy = f"mkdir -p {folder}; cp -a --parents {folder} {_DISK}"
                host.run(f"{copy} && mount --bind {_DISK}{folder} {folder}")
        with super().strike(fleet, outcome) as controller:
            yield controller
        make_room(host, _DISK)

    def inflict(self, host, pyinfra):
        fill(host, _DISK)


class _Lasting(_InAnOperation):
    """It begins in the operation, and is lifted once the run has ended."""

    @contextmanager
    def strike(self, fleet, outcome):
        with ExitStack() as stack:
            object.__setattr__(self, "stack", stack)
            with super().strike(fleet, outcome) as controller:
                yield controller

    def inflict(self, host, pyinfra):
        self.stack.enter_context(self.fault(host))


class FullRunFolder(_Lasting):
    what, fault, after = "/run of {} fills", staticmethod(full_run_folder), 0


class FullRunFolderMidway(FullRunFolder):
    # The switch may have written all that it must.
    what, after, statuses = "/run of {} fills midway", 0.5, frozenset({0, 1})


class ReadOnlyEtc(_Lasting):
    what, fault, after = "/etc of {} turns read-only", staticmethod(read_only_etc), 0


class DamagedRecords(_InAnOperation):
    what, after, statuses, spares_records = (
        "the records of {} are emptied",
        0,
        frozenset({0}),
        False,
    )

    def inflict(self, host, pyinfra):
        damage_records(host)


@dataclass(frozen=True)
class HubFault:
    what: str
    setting: str
    value: object
    fleet, statuses, spares_records = Single, frozenset({1}), True

    def __str__(self):
        return f"the Hub {self.what}"

    @contextmanager
    def strike(self, fleet, outcome):
        fleet.rig.sparkform("lock")
        hub = fleet.rig.hub
        healthy = getattr(hub, self.setting)
        setattr(hub, self.setting, self.value)
        yield fleet.rig.start("sparkform", "apply", "-y")
        setattr(hub, self.setting, healthy)


def kills(operations):
    """One in each operation, on the cheapest fleet that gives it work, if any does.

    `operations` are those of each fleet's first run.
    """
    fleets = {}
    for needs_work in (True, False):
        for fleet, found in operations.items():
            for operation in (o for o in found if o.changes or not needs_work):
                fleets.setdefault(operation.name, fleet)
    return [KilledController(fleet, name) for name, fleet in fleets.items()]


OTHER_FAULTS = [
    FullDisk(Single, "Start builds"),
    FullDisk(Single, "Start downloads"),
    FullDisk(Single, "Change services"),
    FullDisk(Group, "Keep or roll back each group"),
    FullRunFolder(Single, "Change services"),
    FullRunFolderMidway(Single, "Change services"),
    FullRunFolder(Group, "Start their heads"),
    ReadOnlyEtc(Single, "Change services"),
    ReadOnlyEtc(Group, "Keep or roll back each group", "b"),
    DamagedRecords(Single, "Change services"),
    DamagedRecords(Group, "Start their heads"),
    PowerCut(Single, "Install apt packages"),
    PowerCut(Single, "Install the agent"),
    PowerCut(Stocked, "Start pulls"),
    PowerCut(Group, "Start workers", "b"),
    CutSsh(Single, "Start builds"),
    CutSsh(Stocked, "Models | Start copies from peers", "b"),
    CutSsh(Group, "Start their heads", "b"),
    KilledController(Group, "Change services"),
    HubFault("truncates", "always_truncate_after", 4096),
    HubFault("corrupts", "corrupt", True),
    HubFault("answers 429", "failures", [429] * 999),
    HubFault("answers 500", "failures", [500] * 999),
    HubFault("stalls", "stall_after", 4096),
]
