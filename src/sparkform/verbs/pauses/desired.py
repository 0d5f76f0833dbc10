"""What a name on the command line stands for, on each host."""

from sparkform.agent.records import Pause
from sparkform.spec import Fleet


def pauses_for(name: str, fleet: Fleet, host: str) -> list[Pause]:
    """`name` is HOST/, SERVICE or HOST/SERVICE. A group is paused on all of its hosts, or none."""
    place, _, service = name.rpartition("/")
    own = [(host, called) for called in fleet.hosts[host].enabled_services]
    groups = [*own, *fleet.works_for(host)]
    if service:
        is_here = place in ("", host) or (place, service) in groups
        return [Pause(None, service)] if is_here else []
    if place == host:
        return [Pause(host, None)]
    shared = (c for h, c in groups if place in (h, *fleet.hosts[h].services[c].workers))
    return [Pause(place, called) for called in shared]
