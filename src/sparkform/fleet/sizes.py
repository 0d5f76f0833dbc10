"""Share out spare memory among the services that can use it, and take it back for anything else."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from hashlib import sha256

from sparkform.fleet.budget import Budget, budget_of
from sparkform.fleet.node import Member, Node
from sparkform.fleet.spare import Pool, Sharing
from sparkform.lock.pins import Lock, SizesPin
from sparkform.spec import Fleet

# What `lock --upgrade` calls them.
SIZES = "sizes"


def pin_sizes(fleet: Fleet, lock: Lock, stored: Mapping[str, SizesPin]) -> Lock:
    """Declared budgets decide. Sizes are kept while they fit, also for a parked service."""
    nodes = [Node(fleet, lock, name).unsized for name in fleet.hosts]
    budgets = {node.name: budget_of(node) for node in nodes}
    heads = [
        head
        for node in nodes
        for head in node.heads
        if head.engine.takes_spare_memory and all(budgets[host].fits for host in head.devices)
    ]
    bases = {head.group_key: _basis(head) for head in heads}
    kept = {key: pin.sizes for key, pin in stored.items() if bases.get(key) == pin.of}
    pools = {node.name: Pool.of(node, budgets[node.name]) for node in nodes}
    chosen = Sharing(heads, pools).share(kept)
    pins = {key: SizesPin(of=bases[key], **sizes._asdict()) for key, sizes in chosen.items()}
    pins |= {key: pin for key, pin in stored.items() if key in fleet.parked}
    return lock.model_copy(update={"sizes": dict(sorted(pins.items()))})


def give_way(node: Node, budget: Budget, only: Collection[str] | None = None) -> Node:
    """Shrink what does not fit the `budget` that a host really has. Nothing grows.

    It may have less memory than its files say, a program of its owner's, or a `managed_unit`.
    """
    stored = node.lock.sizes
    members = [
        member
        for member in node.unsized.members
        if member.engine.takes_spare_memory and member.group_key in stored
        if only is None or member.group_key in only
    ]
    least = {member.label: member.claim(budget.total) for member in members}
    bare = replace(budget, claims=budget.claims | least)
    heads = [member.on(member.head) for member in members]
    kept = {head.group_key: stored[head.group_key].sizes for head in heads}
    chosen = Sharing(heads, {node.name: Pool.of(node, bare)}, most=kept).share(kept)
    if chosen == kept:
        return node
    pins = {key: SizesPin(of=stored[key].of, **sizes._asdict()) for key, sizes in chosen.items()}
    return replace(node, lock=node.lock.model_copy(update={"sizes": stored | pins}))


def _basis(head: Member) -> str:
    """Sum up what its sizes follow from, other than its neighbours."""
    service, node = head.service, head.node
    hosts = (node.peer(host) for host in head.devices)
    inputs = [
        head.engine.sizing_inputs(service, node.lock),
        [(h.name, h.total_memory(), h.spec.memory.max_fraction, h.spec.uses_gpu) for h in hosts],
    ]
    return sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:8]
