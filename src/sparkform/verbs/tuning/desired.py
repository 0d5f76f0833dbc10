"""The candidates for a service: each is the same host with other settings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from sparkform.agent.system import format_size
from sparkform.engines.base import Alternative
from sparkform.fleet.budget import Budget
from sparkform.fleet.node import Member, Node
from sparkform.fleet.sizes import give_way
from sparkform.lock.drafters import Offered, beside, drafters_of
from sparkform.lock.hub import pin_hub_model
from sparkform.lock.pins import Lock
from sparkform.spec import Host, Service

DECLARED = "as declared"
# Makes even the declared settings another version, which the gateway does not take for the service.
_MARK = {"SPARKFORM_TUNING": "1"}


@dataclass(frozen=True)
class Candidate:
    label: str
    # Only the keys that differ from the declared service.
    changes: Mapping[str, object]
    # The label of the one that it adds further settings to, or else its own.
    base: str
    changes_answers: bool = False

    def in_place_of(self, head: Member) -> Member:
        """It listens on loopback alone, so that no one disturbs it."""
        service = head.service.model_copy(update=self.changes)
        service = service.model_copy(update={"env": service.env | _MARK, "listen": "localhost"})
        services = head.node.spec.services | {head.name: service}
        return replace(head, node=_with(head.node, head.node.lock, services=services))


def with_drafters(head: Member) -> tuple[Member, Offered]:
    """Have its host fetch every drafter on offer. This asks the Hub, and writes no lock file."""
    node, model = head.node, head.service.model
    if not (pin := node.lock.model(model)):
        return head, {}
    known = node.lock.drafts.get(str(model))
    offered = known.offered if known else drafters_of(model, pin, node.spec.hub)
    drafts = [beside(model, file) for file in offered.values() if file]
    unpinned = (draft for draft in drafts if str(draft) not in node.lock.models)
    pins = {str(one): pin_hub_model(one, "gguf", node.spec.hub, pin.commit) for one in unpinned}
    lock = node.lock.model_copy(update={"models": node.lock.models | pins})
    return replace(head, node=_with(node, lock, prefetch=tuple(drafts))), offered


def candidates_of(head: Member, offered: Offered, prompt_tokens: int) -> list[Candidate]:
    """The declared settings come first. None is listed twice."""
    service, engine, found = head.service, head.engine, list[Candidate]()
    ways = [Alternative(DECLARED), *engine.ways_to_draft(service, head.node.lock, offered)]
    further = engine.further_settings(service, prompt_tokens)
    pairs = [(way, None) for way in ways]
    for way, more in [*pairs, *((way, more) for way in ways for more in further)]:
        changes = _differing(service, {**way.changes, **(more.changes if more else {})})
        has_base = not more or any(one.label == way.label for one in found)
        if has_base and all(one.changes != changes for one in found):
            label = f"{way.label} + {more.label}" if more else way.label
            found.append(Candidate(label, changes, way.label, bool(more and more.changes_answers)))
    return found


def within(other: Member, budget: Budget) -> Member:
    """A candidate keeps the service's sizes, unless it must shrink as it would in an `apply`."""
    return replace(other, node=give_way(other.node, budget, only=[other.group_key]))


def objections(head: Member, other: Member, rooms: Mapping[str, int], total: int) -> Iterator[str]:
    """`rooms` has the largest claim that each of the service's hosts can give it."""
    node, engine = other.node, other.engine
    errors = (
        *engine.check(other.service),
        *engine.check_models(other.service, node.spec, node.lock, total),
    )
    yield from (f"{'.'.join(map(str, error.at))} {error.cause}".strip() for error in errors)
    for host in head.devices:
        if (lack := other.on(host).claim(total).total - rooms[host]) > 0:
            yield f"it needs {format_size(lack)} more than the budget of {host} has"


def _differing(service: Service, changes: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in changes.items() if getattr(service, key) != value}


def _with(node: Node, lock: Lock, **keys: object) -> Node:
    host: Host = node.spec.model_copy(update=keys)
    return Node(replace(node.fleet, hosts=node.fleet.hosts | {node.name: host}), lock, node.name)
