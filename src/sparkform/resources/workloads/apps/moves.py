"""Refuse an app that comes from another host and would leave its data behind. Pure."""

from collections.abc import Iterator

from sparkform.resources.units.host.ledger import Volume, sources
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.apps.facts import VolumeFacts
from sparkform.resources.workloads.apps.handover import program_of, refusal
from sparkform.spec import Fleet
from sparkform.spec.problems import Invalid


def left_behind(
    app: Version, fleet: Fleet, host: str, found: VolumeFacts
) -> Iterator[tuple[str, Volume]]:
    """Give each folder of `app` that `host` has data for, under a name that it has dropped."""
    dropped = [one for one in found.volumes if one.app not in fleet.hosts[host].enabled_apps]
    renamed = (one for one in dropped if one.app not in fleet.hosts[host].apps)
    alike = {one.app for one in renamed if program_of(one.image) == program_of(app.image)}
    for name in sorted({app.service, *alike}):
        yield from sources(app, dropped, name).items()


def moved_without(app: Version, here: str, folder: str, host: str, volume: Volume) -> Invalid:
    cause = (
        f"{app.service} would start on {here}:{folder}, without what {volume.app} last wrote to "
        f"{host}:{volume.folder}"
    )
    copy = "copy that folder here as root with `rsync -a --numeric-ids --delete --mkpath`"
    return refusal(app, cause, f"run `sparkform pause {volume.app}`, {copy}, and resume it")


def unseen(app: Version, here: str, hosts: list[str]) -> Invalid:
    cause = (
        f"{app.service} is new on {here}, and may have its data on {' or '.join(hosts)}, which "
        "failed, is outside --limit, or has left the inventory"
    )
    return refusal(app, cause, "run again with every host")
