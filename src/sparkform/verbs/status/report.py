"""What `status` finds on a host, as its --json prints it."""

from sparkform.agent.protocol import Data


class MemoryUse(Data):
    total: int
    used: int
    claimed: int


class LinkStatus(Data):
    peers: list[str]
    up: bool


class WorkloadStatus(Data):
    name: str
    state: str
    url: str | None
    # As in `workloads.states.State`.
    next_try: int | None
    acceptance: float | None
    cached: float | None
    advice: str | None
    # The controller reaches it at this URL, or else by a tunnel to this workload.
    url_from_here: str | None = None
    tunnel: str | None = None
    model: str | None = None
    quant: str | None = None
    context: int | None = None
    # Requests.
    in_hand: float | None = None
    waiting: float | None = None
    memory_used: int | None = None
    memory_claimed: int | None = None


class Finding(Data):
    problem: str
    cure: str


class LastApplied(Data):
    by: str
    at: str
    inventory: str
    # None if its folder was not in git.
    commit: str | None
    # The files that differed from that commit.
    uncommitted: list[str]


class HostStatus(Data):
    platform: dict[str, str]
    reboot_pending: bool
    memory: MemoryUse
    disk_free: int
    links: list[LinkStatus]
    services: list[WorkloadStatus]
    problems: list[Finding]
    applied: LastApplied | None = None
