from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from sparkform.agent.deploy_lock import HoldHost
from sparkform.fleet.checkout import this_run
from sparkform.fleet.identity import ID_FILE, ensure_identity, read_identity
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.fleet.prepare import is_locked
from sparkform.resources.machine.ownership.facts import Ownership, ReadOwnership
from sparkform.resources.machine.ownership.history import conflicts, has_lost_edits
from sparkform.resources.machine.ownership.plan import plan, roster_of
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.remote import Remote, here
from sparkform.spec.load import fleet_folder
from sparkform.spec.problems import Invalid, Place, Problem

# Git is asked once in a run.
_this_run = cache(this_run)


def read_ownership(node: Node, remote: Remote) -> Ownership:
    return remote.read(ReadOwnership())


def plan_ownership(
    node: Node,
    adopts: bool = False,
    look: Callable[[Node, Remote], Ownership] = read_ownership,
    may_undo: bool = True,
) -> Plan:
    """A converge `adopts` the hosts that have no owner, and gives the folder an id for that.

    A verb that cannot undo another run's work, such as `pause`, works from an older checkout too.
    """
    run, own = here().run, read_hosts(node, (), look)
    hosts = run.once("owners", partial(read_hosts, node, node.fleet.hosts, look)) | own
    if adopts and run.state.is_executing:
        run.once("adoption", partial(_begin_adopting, node, hosts))
    made = plan(node, hosts, run.requester)
    # A fault of the checkout refuses every host, since they change together.
    found = run.once("conflicts", partial(_conflicts, node, hosts))
    record, folder = hosts[node.name].record, fleet_folder(node.fleet.inventory)
    if record.applied and (not found or run.requester.overwrites):
        # Noted for each host as it is judged, since an update's later waves converge later.
        run.requester.follows.add(record.applied.run)
    if found and may_undo and not run.requester.overwrites:
        error = found.get(node.name) or next(iter(found.values()))
        made.problems.append(Problem(Place(), error.cause, error.fix))
    elif adopts and node.name in found:
        line = f"overwrite what these files lack: {found[node.name].cause}"
        made.steps.append(Step(HoldHost(), [line]))
    elif adopts and has_lost_edits(folder, _this_run(node.fleet.inventory, run.id), record):
        made.steps.append(Step(HoldHost()))
    return made


def is_behind(node: Node) -> bool:
    """Whether `plan_ownership` found that these files would undo another run's work."""
    return bool(here().run.once("conflicts", dict))


def _conflicts(node: Node, hosts: dict[str, Ownership]) -> dict[str, Invalid]:
    run, inventory = here().run, node.fleet.inventory
    records = {name: found.record for name, found in hosts.items()}
    own = _this_run(inventory, run.id)
    return dict(conflicts(fleet_folder(inventory), own, records, run.requester))


def _begin_adopting(node: Node, hosts: dict[str, Ownership]) -> None:
    run, folder = here().run, fleet_folder(node.fleet.inventory)
    # A clone that has yet to pull the id must not get another.
    is_free = run.requester.takes_over or not any(found.record.owner for found in hosts.values())
    if is_free and not is_locked() and ensure_identity(folder):
        here().say(f"wrote {ID_FILE}, by which hosts know this fleet; commit it")
    run.requester = replace(
        run.requester,
        fleet=read_identity(folder),
        rosters=roster_of(node.fleet),
        applied=_this_run(node.fleet.inventory, run.id),
    )
