"""Order the hosts' switches, so that no two replicas are down at once."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import NamedTuple

from sparkform.fleet.clusters import clusters
from sparkform.fleet.node import Node
from sparkform.resources.units.plan import UnitPlan


class Turn(NamedTuple):
    number: int = 0
    # What clients call the services that change in it, on this host and on those of its groups.
    aliases: frozenset[str] = frozenset()
    # Those of them that another replica serves meanwhile.
    covered: frozenset[str] = frozenset()


def most_turns(nodes: Iterable[Node]) -> int:
    """Give the most that any run may need, by the files alone."""
    replicas: dict[str, list[str]] = {}
    groups = []
    for one in (one for node in nodes for one in node.workloads):
        if not (one.is_worker or one.is_essential):
            replicas.setdefault(one.alias, []).append(one.node.name)
            groups.append(list(one.devices))
    heads = {host for hosts in replicas.values() if hosts[1:] for host in hosts}
    joined = clusters(heads, [*replicas.values(), *groups])
    return max((len(heads.intersection(hosts)) for hosts in joined), default=1)


def turns_of(plans: Mapping[str, UnitPlan], most: int) -> dict[str, Turn]:
    """Hosts that switch together share a turn. Replicas that are down go first."""

    def changing(hosts: Iterable[str], only_running: bool = False) -> frozenset[str]:
        return frozenset(
            plan.wanted[unit].called
            for plan in (plans[host] for host in hosts if host in plans)
            for unit in plan.start
            if not only_running or _is_serving(plan, plan.wanted[unit].called)
        )

    groups = (plan.wanted[unit].group for plan in plans.values() for unit in plan.start)
    turns: dict[str, Turn] = {}
    # By alias, the turns in which it starts anywhere, and those in which it stops.
    starts: dict[str, set[int]] = {}
    stops: dict[str, set[int]] = {}
    for hosts in sorted(clusters(plans, groups), key=lambda hosts: len(changing(hosts, True))):
        aliases, serving = changing(hosts), changing(hosts, True)
        taken = {n for a in aliases for n in (starts if a in serving else stops).get(a, ())}
        number = min(next(n for n in count() if n not in taken), most - 1)
        for alias in aliases:
            starts.setdefault(alias, set()).add(number)
            stops.setdefault(alias, set()).update([number] if alias in serving else [])
        turns |= dict.fromkeys(hosts, Turn(number, aliases))

    def is_covered(alias: str, number: int) -> bool:
        return any(
            _is_serving(plan, alias)
            and any(one.takes_requests and one.called == alias for one in plan.wanted.values())
            and not (turns[host].number == number and alias in turns[host].aliases)
            for host, plan in plans.items()
        )

    return {
        host: turn._replace(
            covered=frozenset(a for a in turn.aliases if is_covered(a, turn.number))
        )
        for host, turn in turns.items()
    }


def _is_serving(plan: UnitPlan, alias: str) -> bool:
    """Under any unit's name, since a service that is renamed keeps its alias."""
    found = plan.found
    running = (r.latest for u, r in found.records.items() if found.running_revision(u))
    return any(one and one.called == alias and one.unit not in found.hung for one in running)
