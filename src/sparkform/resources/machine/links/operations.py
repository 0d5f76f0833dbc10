from dataclasses import replace
from functools import partial

from sparkform.fleet.node import Node
from sparkform.fleet.prepare import is_locked
from sparkform.lock.file import write_lock
from sparkform.lock.pins import Lock
from sparkform.resources.machine.links.adoption import adopt
from sparkform.resources.machine.links.facts import PORTS, TryNetplan, Wiring
from sparkform.resources.machine.links.host.netplan import JOB, Proof, ProveLinks
from sparkform.resources.machine.links.plan import (
    Ports,
    discovery,
    has_no_peer_in,
    plan,
    query,
    rejected,
    setting,
)
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.jobs import perform
from sparkform.runtime.operation import Change, Changes, Result, converging
from sparkform.runtime.remote import Remote, here
from sparkform.runtime.run import Refusal
from sparkform.spec.problems import Invalid


@converging
def set_addresses(node: Node) -> Changes[list[Proof]]:
    """Give the proofs of adopted addresses, which must wait until every host has set its own."""
    remote, fleet = here(), node.fleet
    wiring = read_hosts(node, (), _wiring)[node.name]

    def adopt_all() -> tuple[Lock, Lock]:
        wirings = read_hosts(node, (host for link in fleet.links for host in link.hosts), _wiring)
        lock = node.lock if is_locked() else adopt(fleet, node.lock, wirings)
        remote.run.phase.adopted_lock = lock
        return node.lock, lock

    before, after = remote.run.once("adoption", adopt_all)
    node = replace(node, lock=after)
    try:
        made = plan(node, wiring, before, remote.run.hosts())
    except Invalid as error:
        raise Refusal(str(fleet.problem(error, "links"))) from None
    if made.lines and (rejection := remote.read(TryNetplan())):
        raise rejected(rejection)
    if made.warning:
        remote.warn(made.warning)
    for note in made.notes:
        remote.note(note)
    if made.adoptions:
        yield Change(partial(write_lock, fleet.inventory, after), *made.adoptions)
    if made.lines:
        yield Change(partial(_set, node, wiring, made.ports), *made.lines)
    return [proof for proofs in made.adoptions.values() for proof in proofs]


@converging
def prove_adopted_links(node: Node, proofs: Result[list[Proof]]) -> Changes[None]:
    if proofs.own:
        yield Change(partial(perform, here(), ProveLinks(JOB, "the adopted link", proofs.own)))


def _wiring(node: Node, remote: Remote) -> Wiring:
    return remote.read(query(node))


def _set(node: Node, wiring: Wiring, ports: Ports) -> None:
    remote = here()
    try:
        heard = remote.call(finding) if (finding := discovery(node, wiring, ports)) else []
        if None in heard or len(set(heard)) < len(heard):
            raise Refusal("could not hear which cable leads to which peer; name the link's `ports`")
        found = (port for name in heard for port, twins in enumerate(PORTS) if name in twins)
        ports = {link: next(found) if port is None else port for link, port in ports.items()}
        perform(remote, setting(node, wiring, ports))
    except Refusal as refusal:
        if not any(has_no_peer_in(node, link, remote.run.hosts()) for link in ports):
            raise
        remote.warn(f"{refusal}. A peer is not in this run, so the host goes on without")
