"""Memory that is lent to a job, and the units that have made room for it.

A loan is a note in /run, and its units stay enabled. So a boot brings them back, and giving
back needs no room on a disk that the job may have filled.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field

from sparkform.agent.paths import RUNTIME
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import Pause, host_record, read_note
from sparkform.agent.system import exclusively, write_note
from sparkform.agent.systemd import process_states, shows_up
from sparkform.resources.units.host.room import must_stop
from sparkform.resources.units.records import Version, read_records

LOANS = RUNTIME / "loans.json"


class Loan(Data):
    job: str
    unit: str
    cgroup: str
    claim: int
    # The memory that all of the host's units and jobs share.
    capacity: int
    # By name, those that may not run meanwhile, with the memory that each then takes back.
    displaced: dict[str, int] = field(default_factory=dict)
    # Its image, and the folder of its files.
    uses: list[str] = field(default_factory=list)

    @property
    def holder(self) -> Version:
        """The job, as the rule of who makes room and `prune` see it."""
        return Version(self.unit, "", self.job, self.claim, 0, "", self.uses, cgroup=self.cgroup)

    def displace(self, version: Version) -> None:
        self.displaced[version.service] = 0 if version.is_on_demand else version.claim


class _Loans(Data):
    open: list[Loan] = field(default_factory=list)


def read_loans() -> list[Loan]:
    return read_note(_Loans, LOANS).open


@contextmanager
def change_loans() -> Iterator[list[Loan]]:
    with exclusively(LOANS.with_suffix(".lock")):
        yield (loans := read_loans())
        write_note(LOANS, encode(_Loans(loans)))


def lent(loans: Sequence[Loan]) -> int:
    """Give what no unit may take: enough for the jobs, and then for the units that return."""
    returning = sum(size for loan in loans for size in loan.displaced.values())
    return max(sum(loan.claim for loan in loans), returning)


def current_pauses() -> list[Pause]:
    """Give the owner's, and one for each unit that has made room."""
    displaced = (
        Pause(None, name, job=loan.job) for loan in read_loans() for name in loan.displaced
    )
    return [*host_record().pauses, *displaced]


def holding_room() -> list[Version]:
    """Give the units that have memory. Those that start at boot keep theirs while they are down."""
    pauses, records = current_pauses(), read_records()
    up = {unit for unit, state in process_states(*records).items() if shows_up(state)}
    return [
        one
        for unit, record in records.items()
        if (one := record.latest)
        if unit in up or not (record.parked or one.is_on_demand or one.is_paused(pauses))
    ]


def fitting_beside(loans: list[Loan], returning: Sequence[Version]) -> list[Version]:
    """Give those that may run again now. The others are left to the end of one of the loans."""
    if not loans:
        return list(returning)
    holding = [one for one in holding_room() if one not in returning]
    holding += [loan.holder for loan in loans]
    capacity = min(loan.capacity for loan in loans)
    fitting: list[Version] = []
    for one in sorted(returning, key=lambda one: (one.is_on_demand, one.rank)):
        beside = [*holding, *fitting]
        asleep = [other.unit for other in beside if other.is_on_demand and one.is_on_demand]
        if must_stop(one, beside, asleep, capacity) is None:
            loans[0].displace(one)
        else:
            fitting.append(one)
    return fitting
