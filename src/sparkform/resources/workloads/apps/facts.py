"""Read where apps' data is, and which folders hold data that nothing runs on."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import field
from pathlib import Path

from sparkform.agent.paths import TRIAL_UNITS, VOLUMES
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import host_record
from sparkform.agent.systemd import is_up
from sparkform.resources.content.models.facts import store_in
from sparkform.resources.units.host import copies
from sparkform.resources.units.host.ledger import Volume, absence, is_live, read_volumes


class VolumeFacts(Data):
    volumes: list[Volume] = field(default_factory=list)
    # By a live folder, why it cannot be used.
    absent: dict[str, str] = field(default_factory=dict)
    # Each folder that holds data under a volume's name, live or not.
    present: set[str] = field(default_factory=set)
    set_aside: list[str] = field(default_factory=list)

    def of(self, app: str) -> list[Volume]:
        return [volume for volume in self.volumes if volume.app == app]

    @property
    def unrecorded(self) -> set[str]:
        return self.present - {f for one in self.volumes for f in (one.folder, *one.former)}


class ReadVolumes(Query[VolumeFacts]):
    storage: str

    def run(self) -> VolumeFacts:
        volumes, folders = read_volumes(), list(folders_in(stores_of(self.storage)))
        aside = [one for one in folders if is_set_aside(one)]
        return VolumeFacts(
            volumes=volumes,
            absent={one.folder: lack for one in volumes if (lack := absence(one))},
            present={str(f) for f in folders if "@" not in f.name and not copies.is_unproved(f)},
            set_aside=list(map(str, aside)),
        )


class ReadLastWrite(Query[int]):
    folder: str
    # While this runs, its last write is yet to come.
    unit: str = ""

    limit_seconds = 300

    def run(self) -> int:
        if self.unit and is_up(self.unit):
            return sys.maxsize
        return copies.last_written(Path(self.folder))


def stores_of(storage: str) -> list[Path]:
    """Give every store that the host has used, since `storage` may have moved."""
    return sorted({*map(Path, host_record().stores), store_in(storage)})


def folders_in(stores: Iterable[Path]) -> Iterator[Path]:
    for store in stores:
        yield from sorted(store.glob(f"{VOLUMES}/*/[!.]*/"))


def is_set_aside(folder: Path) -> bool:
    """A copy whose trial was cut short counts, since no later start may come to rename it."""
    is_on_trial = (TRIAL_UNITS / f"sparkform-{folder.parent.name}.service").exists()
    is_left = copies.is_unproved(folder) and not is_on_trial and not is_live(folder)
    return copies.ASIDE in folder.name or is_left


def spare_data(stores: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """Find what `prune` may delete, and say what each is."""
    # While the live folder is away, a former one may be all that is left.
    moved = {old: one for one in read_volumes() if not absence(one) for old in one.former}
    for folder in folders_in(stores):
        app = folder.parent.name
        if folder.is_symlink() or folder.is_mount() or is_live(folder):
            continue
        if is_set_aside(folder):
            yield folder, f"data of {app} that was set aside"
        elif folder.name.endswith(copies.BEFORE):
            yield folder, f"the data of {app} before its last upgrade"
        elif str(folder) in moved:
            yield folder, f"the data of {app} before it moved to {moved[str(folder)].folder}"
