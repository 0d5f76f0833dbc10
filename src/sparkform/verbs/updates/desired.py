"""The order in which hosts take an update."""

from collections.abc import Collection

from sparkform.fleet.clusters import clusters
from sparkform.spec import Fleet
from sparkform.spec.host import LOCAL

Wave = tuple[str, ...]


def waves_of(fleet: Fleet, unfinished: Collection[str] = ()) -> list[Wave]:
    """Order the hosts. Those that serve together, directly or through others, make one wave.

    A wave that is down already goes first, and the controller's own last, as its reboot ends the
    run. The rest keep the inventory's order.
    """
    groups = ((head, worker) for worker in fleet.hosts for head, _ in fleet.works_for(worker))
    place = {name: index for index, name in enumerate(fleet.hosts)}
    waves = [tuple(sorted(hosts, key=place.__getitem__)) for hosts in clusters(fleet.hosts, groups)]
    return sorted(
        waves,
        key=lambda wave: (
            not any(name in unfinished for name in wave),
            any(fleet.hosts[name].address == LOCAL for name in wave),
        ),
    )
