"""The host's record of which folder holds each volume's live data."""

from collections.abc import Sequence
from dataclasses import field
from pathlib import Path

from sparkform.agent.mounts import mount_of, mounted
from sparkform.agent.paths import STATE
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import delete_state, read_state, write_state
from sparkform.resources.units.host import copies
from sparkform.resources.units.records import Version, read_records

LEDGER = STATE / "volumes.json"


class Volume(Data):
    app: str
    # Where the app sees it, and the image that last ran on it.
    inside: str
    image: str
    folder: str
    # Without this mounted, whatever is at `folder` is another disk's.
    mount: str
    # The folders that it was copied from. What they hold is out of date.
    former: list[str] = field(default_factory=list)
    # The image that wrote its copy from before an upgrade.
    earlier_image: str = ""

    @property
    def name(self) -> str:
        return Path(self.folder).name


class Ledger(Data):
    volumes: list[Volume]


def read_volumes() -> list[Volume]:
    """Until there is a ledger, as after the release before it, each kept unit's folders count."""
    if ledger := read_state(Ledger, LEDGER):
        return ledger.volumes
    kept = (record.current for record in read_records().values() if record.current)
    return [volume_of(one, inside) for one in kept for inside in one.data]


def write_volumes(volumes: Sequence[Volume]) -> None:
    write_state(LEDGER, encode(Ledger(list(volumes))))


def pin_volumes() -> None:
    """Write the ledger, before a change of the records that it would be made from."""
    if not read_state(Ledger, LEDGER) and (volumes := read_volumes()):
        write_volumes(volumes)


def forget_volumes(home: Path) -> None:
    """`home` held an app's folders, which its owner has had deleted."""
    if volumes := [one for one in read_volumes() if Path(one.folder).parent.resolve() != home]:
        return write_volumes(volumes)
    return delete_state(LEDGER)


def volume_of(version: Version, inside: str) -> Volume:
    folder = version.data[inside]
    return Volume(version.service, inside, version.image, folder, mount_of(Path(folder)))


def sources(version: Version, volumes: Sequence[Volume], app: str = "") -> dict[str, Volume]:
    """Give the volume that each of its folders continues. They are its own, or those of `app`."""
    left = [one for one in volumes if one.app == (app or version.service)]
    found: dict[str, Volume] = {}
    for by_name in (True, False):
        for inside, folder in version.data.items():
            name = Path(folder).name
            alike = [v for v in left if (v.name == name if by_name else v.inside == inside)]
            if alike and folder not in found:
                found[folder] = alike[0]
                left.remove(alike[0])
    return found


def is_live(folder: Path) -> bool:
    return any(copies.is_same(Path(one.folder), folder) for one in read_volumes())


def absence(volume: Volume) -> str | None:
    if volume.mount not in mounted():
        return f"{volume.mount}, which holds {volume.folder}, is not mounted"
    return None if copies.holds_data(Path(volume.folder)) else f"{volume.folder} is missing"
