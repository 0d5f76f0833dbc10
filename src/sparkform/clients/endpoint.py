"""Find where a fleet's clients go, and which models they find there."""

from collections.abc import Callable, Sequence

from sparkform.clients.settings import Endpoint, Served
from sparkform.fleet.node import Member, Node
from sparkform.spec import BadInput
from sparkform.spec.problems import Place, suggest


def endpoint_of(
    nodes: Sequence[Node], alias: str | None, hostname: Callable[[Node], str]
) -> tuple[Endpoint, str | None]:
    """Also give the name to tunnel to, if other machines cannot reach it. A gateway comes first."""
    gateways = [node.gateway for node in nodes if node.gateway]
    hosts = [nodes[0].peer(name) for name in nodes[0].fleet.gateways] if gateways else nodes
    heads = [head for node in hosts for head in node.heads]
    first = _first(heads, alias)
    front = max(gateways, key=lambda one: one.is_reachable, default=first)
    needs_key = bool(front.spec.named_keys if gateways else first.service.key)
    served = _served([first, *heads] if gateways else [first])
    tunnel = None if front.is_reachable else f"{front.node.name}/{front.name}"
    return Endpoint(front.url(hostname(front.node)), needs_key, served), tunnel


def _first(heads: list[Member], alias: str | None) -> Member:
    chatting = [head for head in heads if head.service.task == "chat"]
    if found := [head for head in chatting if alias in (None, head.alias)]:
        return min(found, key=lambda head: head.service.is_on_demand)
    if alias and chatting:
        fix = suggest(alias, [head.alias for head in chatting])
        raise BadInput.at(Place(key="--model"), f"no chat model is named `{alias}`", fix)
    raise BadInput.at(Place(), "the fleet serves no chat model", "add one under `services`")


def _served(heads: list[Member]) -> list[Served]:
    """Any replica may get a request, so the shortest context counts."""
    found = []
    for alias in dict.fromkeys(head.alias for head in heads):
        replicas = [head for head in heads if head.alias == alias]
        context = min(filter(None, (one.longest_request for one in replicas)), default=None)
        found.append(Served(str(alias), replicas[0].service.task, context))
    return found
