"""Read which machine a host is, whose it is, and which hosts served beside it."""

from pathlib import Path

from sparkform.agent.paths import AGENT
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import HostRecord, host_record
from sparkform.agent.system import boot_id
from sparkform.resources.units.records import read_records


class Ownership(Data):
    # Machine ids and host keys are the same on some Sparks, and boot ids in Docker's containers.
    machine: str
    record: HostRecord
    is_installed: bool
    # The hosts of the groups that its units belong to.
    peers: set[str]


class ReadOwnership(Query[Ownership]):
    def run(self) -> Ownership:
        machine = f"{boot_id()} {Path('/proc/self/ns/pid').readlink()}"
        groups = (record.current.group for record in read_records().values() if record.current)
        return Ownership(machine, host_record(), AGENT.exists(), set().union(*groups))
