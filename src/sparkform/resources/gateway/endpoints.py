"""Say where the fleet's one URL is, and how to ask it."""

from collections.abc import Callable

from sparkform.fleet.node import Member, Node
from sparkform.resources.gateway.desired import HostedGateway
from sparkform.resources.gateway.keys.desired import OWN_KEY, held_key
from sparkform.resources.workloads.services.endpoints import curl_parts
from sparkform.spec import Gateway
from sparkform.spec.host import LOCAL


def endpoint_lines(
    node: Node, gateway: Gateway, hostname: str, is_narrow: bool, doubts: Callable[[Member], str]
) -> list[str]:
    """`doubts` says why a replica may not answer, unless the run has seen that it would."""
    url, fleet = HostedGateway(node).url(hostname), node.fleet
    routed = (m for name in fleet.gateways for m in node.peer(name).heads)
    models: dict[str, Member] = {}
    for member in routed:
        if member.alias not in models or not doubts(member):
            models[member.alias] = member
    names = [f"{alias} ({why})" if (why := doubts(m)) else alias for alias, m in models.items()]
    where = ""
    if gateway.listen == "localhost" and node.spec.address != LOCAL:
        where = f" on {node.name}, or here with `sparkform tunnel gateway`"
    lines = [f"The gateway is at {url}{where}", f"  models: {', '.join(names) or 'none yet'}"]
    ready = (one for one in models.values() if not (doubts(one) or one.health))
    if first := min(ready, key=_is_slow_to_show, default=None):
        key = (held_key(fleet, gateway) or OWN_KEY) if gateway.named_keys else None
        lines.append("  " + ("\n    " if is_narrow else " ").join(curl_parts(first, url, key)))
    return lines


def _is_slow_to_show(member: Member) -> tuple[bool, bool]:
    return member.service.task != "chat", member.service.is_on_demand
