from collections.abc import Callable
from dataclasses import replace
from functools import partial

from sparkform.fleet.identity import ID_FILE, ensure_identity, read_identity
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan
from sparkform.fleet.prepare import is_locked
from sparkform.resources.machine.ownership.facts import Ownership, ReadOwnership
from sparkform.resources.machine.ownership.plan import plan, roster_of
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.remote import Remote, here
from sparkform.spec.load import fleet_folder


def read_ownership(node: Node, remote: Remote) -> Ownership:
    return remote.read(ReadOwnership())


def plan_ownership(
    node: Node, adopts: bool = False, look: Callable[[Node, Remote], Ownership] = read_ownership
) -> Plan:
    """A converge `adopts` the hosts that have no owner, and gives the folder an id for that."""
    run, own = here().run, read_hosts(node, (), look)
    hosts = run.once("owners", partial(read_hosts, node, node.fleet.hosts, look)) | own
    if adopts and run.state.is_executing:
        run.once("adoption", partial(_begin_adopting, node, hosts))
    return plan(node, hosts, run.requester)


def _begin_adopting(node: Node, hosts: dict[str, Ownership]) -> None:
    run, folder = here().run, fleet_folder(node.fleet.inventory)
    # A clone that has yet to pull the id must not get another.
    is_free = run.requester.takes_over or not any(found.record.owner for found in hosts.values())
    if is_free and not is_locked() and ensure_identity(folder):
        here().say(f"wrote {ID_FILE}, by which hosts know this fleet; commit it")
    run.requester = replace(
        run.requester, fleet=read_identity(folder), rosters=roster_of(node.fleet)
    )
