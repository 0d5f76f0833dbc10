"""What a host would make of one more service. It goes the same way as `check`, and so agrees."""

from dataclasses import dataclass, field, replace

from sparkform.fleet.budget import budget_of
from sparkform.fleet.node import Node
from sparkform.fleet.prepare import pin
from sparkform.lock.pins import ModelPin, model_key
from sparkform.spec import BadInput, Model, Service
from sparkform.spec.sizes import Sizes


@dataclass(frozen=True)
class Fit:
    # None if it does not fit. It then lacks so many bytes, or is refused for another cause.
    sizes: Sizes | None = None
    lack: int = 0
    refusal: str | None = None
    # The host's other services that would give up spare memory for it.
    shrinks: list[str] = field(default_factory=list)


def task_of(pinned: ModelPin) -> str:
    return "embed" if pinned.shape and pinned.shape.has_pooling else "chat"


def fit_on(node: Node, name: str, model: Model, pinned: ModelPin) -> Fit:
    service = Service.model_validate({"model": model, "task": task_of(pinned)})
    host = node.fleet.hosts[node.name]
    host = host.model_copy(update={"services": host.services | {name: service}})
    # Other hosts bear on it only through a link.
    if node.fleet.links_of(node.name):
        fleet = replace(node.fleet, hosts=node.fleet.hosts | {node.name: host})
    else:
        fleet = replace(node.fleet, hosts={node.name: host}, links=())
    models = node.lock.models | {model_key(model, "gguf"): pinned}
    try:
        lock = pin(fleet, stored=node.lock.model_copy(update={"models": models}))
    except BadInput as error:
        return Fit(refusal=error.problems[0].cause)
    if not (budget := budget_of(Node(fleet, lock, node.name).unsized)).fits:
        return Fit(lack=-budget.free)
    before = (member.group_key for member in node.members)
    changed = [key for key in before if lock.sizes.get(key) != node.lock.sizes.get(key)]
    return Fit(lock.sizes[f"{node.name}/{name}"].sizes, shrinks=[k.split("/")[1] for k in changed])
