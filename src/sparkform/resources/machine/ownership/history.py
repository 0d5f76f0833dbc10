"""Refuse files that would undo a host's last change: an older checkout, or another inventory."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from sparkform.agent.deploy_lock import Requester, objection
from sparkform.agent.records import Applied, HostRecord
from sparkform.fleet.checkout import lacking_edits, lacks_commit
from sparkform.spec.problems import Invalid

_GO_ON = "To go on with these files, whatever that undoes, add --overwrite"


def conflicts(
    folder: Path, own: Applied, records: Mapping[str, HostRecord], requester: Requester
) -> Iterator[tuple[str, Invalid]]:
    """Give each host whose last change this checkout lacks. Another fleet's has none to lack."""
    for host, record in records.items():
        is_ours = not objection(record.owner, requester.fleet)
        if is_ours and (error := _conflict(folder, own, host, record)):
            yield host, error


def has_lost_edits(folder: Path, own: Applied, record: HostRecord) -> bool:
    """Whether what it applied uncommitted was committed otherwise, so that no clone can have it."""
    return bool(record.applied and not own.edits and lacking_edits(folder, own, record.applied))


def _conflict(folder: Path, own: Applied, host: str, record: HostRecord) -> Invalid | None:
    last = record.applied
    # An earlier release recorded only the names of its inventories.
    inventories = [last.inventory] if last else sorted(record.rosters)
    said = f"{host} was last applied" + (f" by {last.by} on {last.at}" if last else "")
    if inventories and own.inventory not in inventories:
        cause = f"{said} from the inventory `{inventories[0]}`, and this is `{own.inventory}`"
        fix = f"add `-i {inventories[0]}`, or set $SPARKFORM_INVENTORY to it"
    elif last and lacks_commit(folder, own, last):
        cause = f"{said} from commit {last.commit[:10]}, which this checkout lacks"
        fix = f"run `git pull`; if that does not bring it, ask {last.by} to push it"
    elif last and last.checkout != own.checkout and (names := lacking_edits(folder, own, last)):
        cause = f"{said} with uncommitted edits to {', '.join(names)}, which this checkout lacks"
        fix = f"ask {last.by} to commit, apply and push; then run `git pull`"
    else:
        return None
    return Invalid(cause, f"{fix}. {_GO_ON}")
