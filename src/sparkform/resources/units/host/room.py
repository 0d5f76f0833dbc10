"""The one rule of who makes room. A switch, a rollback and a load on demand all go by it. Pure."""

from collections.abc import Iterable, Sequence
from math import inf

from sparkform.resources.units.records import Version


def must_stop(
    incoming: Version,
    holding: Iterable[Version],
    expendable: Sequence[str],
    capacity: int,
    available: float = inf,
) -> list[str] | None:
    """Choose the units that stop for `incoming`, in the order of `expendable`; None if none help.

    The claims of all that are `holding` room never exceed `capacity`, and no two share its port.
    Units on demand lose only a load, so they also stop to leave a start-up allowance free, and
    while less is `available` than the budget promises, as beside a stranger's program.
    """
    holders = {one.unit: one for one in holding}
    own = holders.pop(incoming.unit, None)
    order = [holders[unit] for unit in dict.fromkeys(expendable) if unit in holders]
    going = [one for one in holders.values() if incoming.port and one.port == incoming.port]
    claimed = incoming.claim + sum(one.claim for one in holders.values())

    def freed() -> int:
        return sum(one.claim for one in going)

    for one in order:
        if one not in going and claimed - freed() > capacity:
            going.append(one)
    if claimed - freed() > capacity or any(one not in order for one in going):
        return None
    # One that starts at boot may restart at any time.
    standing = (one for one in holders.values() if not one.is_on_demand and one not in going)
    allowance = max(one.allowance for one in (incoming, *standing))
    unavailable = incoming.claim - available - (own.claim if own else 0)
    lack = max(claimed - capacity, unavailable) + allowance
    for one in order:
        if one.is_on_demand and one not in going and lack > freed():
            going.append(one)
    return [one.unit for one in going]
