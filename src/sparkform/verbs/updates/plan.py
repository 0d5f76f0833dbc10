"""Work out one host's steps in its wave's update."""

from collections.abc import Iterable, Mapping

from sparkform.agent.deploy_lock import HoldHost
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Step
from sparkform.verbs.updates.facts import PendingUpdates
from sparkform.verbs.updates.host import JOB, DownloadUpdates, InstallUpdates, StopUnits

# What is pending on each host of a wave.
Rollout = Mapping[str, PendingUpdates]


def plan_download(node: Node, rollout: Rollout) -> Step | None:
    if not (own := rollout[node.name]).updates:
        return None
    job = DownloadUpdates("download-updates", "update", node.spec.proxy_url())
    # An upgrade that is under way has its packages.
    return Step(HoldHost() if own.boot.update else job, own.updates)


def plan_install(
    node: Node, rollout: Rollout, run_id: str, hazards: Iterable[str] = ()
) -> Step | None:
    down = [one.name for one in node.workloads if not one.is_essential]
    if rollout[node.name].is_due:
        job = InstallUpdates(JOB, "update", node.spec.proxy_url(), run_id, list(hazards))
        return Step(job, ["stop its services, and install updates"], down)
    if down and is_due(rollout):
        return Step(StopUnits(), ["stop its services while its group updates"], down)
    return None


def is_due(rollout: Rollout) -> bool:
    return any(pending.is_due for pending in rollout.values())


def needs_verifying(rollout: Rollout) -> bool:
    return is_due(rollout) or any(pending.boot.update for pending in rollout.values())
