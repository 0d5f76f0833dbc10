"""Keep a head's other users and its containers from its RPC workers.

A worker admits its head's address, whoever uses it, and runs what it is sent. It listens whether or
not its head runs, so this table belongs to no unit: a head's start and the watch install it.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from sparkform.agent.paths import RUNTIME, USER
from sparkform.agent.system import exclusively
from sparkform.agent.unit_text import words_of
from sparkform.resources.firewall.host import nftables
from sparkform.resources.firewall.host.nftables import FIRST_PACKET, REFUSE, Chains, any_of
from sparkform.resources.units.records import Record, read_records

_TABLE = "sparkform-workers"


def main(arguments: list[str]) -> None:
    guard_workers()


def guard_workers() -> None:
    """Make the table follow the records. It goes with the last of the heads."""
    with exclusively(RUNTIME / "guarded-workers.lock"):
        if workers := workers_of(read_records().values()):
            nftables.install(_TABLE, rules(workers, nftables.user_ids(USER)))
        elif _TABLE in nftables.installed():
            nftables.remove(_TABLE)


def workers_of(records: Iterable[Record]) -> list[str]:
    """Each as ADDRESS:PORT. A head of any release names them to the check before its start."""
    versions = (one for record in records if not record.parked for one in record.in_use)
    words = (word for one in versions for word in words_of(one.text, "ExecStartPre"))
    return sorted({value for flag, value in pairwise(words) if flag == "--worker"})


def rules(workers: Sequence[str], users: Sequence[int]) -> Chains:
    places = any_of([worker.replace(":", " . ") for worker in workers])
    knock = f"ip daddr . tcp dport {places} {FIRST_PACKET}"
    outward = f"{knock} meta skuid != {any_of(users)} {REFUSE}"
    return {"output": [outward], "forward": [f"{knock} {REFUSE}"]}
