"""Ends a hung unit, so that systemd restarts it. A busy one is left alone."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sparkform.agent.jobs import is_running
from sparkform.agent.protocol import attempt
from sparkform.resources.firewall.host import heads, nftables
from sparkform.resources.gateway.host.on_demand import keep_up
from sparkform.resources.units.host import pauses, recovery, supervision
from sparkform.resources.units.host.loans import read_loans
from sparkform.resources.units.host.seen import Seen
from sparkform.resources.units.records import Version, latest_versions, read_records
from sparkform.resources.workloads.apps.host import container
from sparkform.resources.workloads.host import network
from sparkform.resources.workloads.jobs.host.ending import finish_abandoned
from sparkform.resources.workloads.services.host import watch

# By kind of workload. Any other is held to its `memory` and to its probe.
JUDGES = {"service": watch.judge, "app": container.judge, "gateway": supervision.judge_life}
# What must be kept up on a host that has a unit of the kind.
UPKEEP = {"app": network.install_filter, "gateway": keep_up}


def main(arguments: list[str]) -> None:
    is_broken = recovery.UNFINISHED.exists() and not is_running(recovery.JOB)
    if is_broken and (error := recovery.undo_broken_switch()):
        print(f"<4>sparkform: an interrupted change cannot be undone yet: {error}", flush=True)
    records = read_records()
    kinds = UPKEEP.keys() & {one.kind for one in latest_versions(records)}
    # Jobs are on the apps' network.
    kinds |= {"app"} if read_loans() else set()
    looks: dict[str, Callable[[], None]] = {f"the {kind}'s network": UPKEEP[kind] for kind in kinds}
    looks |= {u: partial(supervision.supervise, u, record, judge) for u, record in records.items()}
    looks |= {"its pauses": pauses.end_expired, "its jobs": finish_abandoned}
    looks["its memory"] = partial(supervision.relieve_shortage, records)
    if nftables.installed() or heads.workers_of(records.values()):
        looks["its packet filters"] = _keep_filters
    with ThreadPoolExecutor(len(looks)) as threads:
        for unit, outcome in zip(looks, threads.map(attempt, looks.values()), strict=True):
            if outcome.error:
                print(f"<4>sparkform: {unit} could not be watched: {outcome.error}", flush=True)


def judge(version: Version, pids: set[int], seen: Seen) -> str | None:
    if own := JUDGES.get(version.kind):
        return own(version, pids, seen)
    fault = supervision.beyond_its_limit(version, pids)
    return fault or supervision.judge_health(version, pids, seen)


def _keep_filters() -> None:
    nftables.restore()
    heads.guard_workers()
