"""Give each start of a unit the data that it last wrote.

A new version is tried where no user reaches it, and then stopped. Every start that users do reach
passes `settle` first. So wherever a switch is cut short, nothing that a user wrote is at stake.
"""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from sparkform.agent.paths import RUNTIME, UNITS
from sparkform.agent.protocol import Data, Query, attempt
from sparkform.agent.system import Failure, exclusively, format_size, read_text
from sparkform.agent.unit_text import revision
from sparkform.resources.units.host import copies
from sparkform.resources.units.host.ledger import (
    Volume,
    absence,
    is_live,
    pin_volumes,
    read_volumes,
    sources,
    volume_of,
    write_volumes,
)
from sparkform.resources.units.records import Version, read_records, record_of

# Of one volume. Another trial could add one, so the owner is asked first.
MOST_SET_ASIDE = 5
# Left free for logs and the system.
_MARGIN = 2**28


class Handover(Data):
    """Where a version's data comes from, if not from its own volumes."""

    # The app that it is a new name for.
    predecessor: str = ""
    # Its owner has said to take its folders as they are.
    is_accepted: bool = False

    def sources(self, version: Version) -> dict[str, Volume]:
        return {} if self.is_accepted else sources(version, read_volumes(), self.predecessor)


class FindLackOfRoom(Query[str | None]):
    version: Version
    handover: Handover

    limit_seconds = 300

    def run(self) -> str | None:
        return lack_of_room(self.version, self.handover)


def needs_trial(version: Version, handover: Handover) -> bool:
    is_on_disk = revision(read_text(UNITS / version.unit)) == version.revision
    is_kept = is_on_disk and record_of(version.unit).is_current(version.revision)
    return not is_kept or handover != Handover() or bool(lack_of_data(version) or _moves(version))


def lack_of_room(version: Version, handover: Handover) -> str | None:
    """Say why its data could not be copied for a trial."""
    if not (version.data and needs_trial(version, handover)):
        return None
    folders, found = version.data_folders, handover.sources(version)
    for folder in folders:
        if folder.is_symlink() or folder.is_mount():
            return f"{folder} is a link or a mount, in whose place no copy could be put back"
        if len(earlier := copies.set_aside_beside(folder)) >= MOST_SET_ASIDE:
            pattern = f"{folder}{copies.ASIDE}*"
            return f"{len(earlier)} folders are set aside as {pattern}; take what you need of them"
    copied = [Path(found[str(f)].folder) if str(f) in found else f for f in folders]
    needed = _MARGIN + sum(map(copies.size_of, copied))
    disk = next(path for path in folders[0].parents if path.exists())
    if needed > (free := shutil.disk_usage(disk).free) and any(map(Path.exists, copied)):
        return (
            f"a copy of its volumes takes {format_size(needed)}, and {disk} has {format_size(free)}"
        )
    return None


def begin(version: Version, handover: Handover, progress: Callable[[str], None]) -> None:
    """Get its folders ready for a trial. Nothing may be writing to them, or to their sources."""
    if not version.data:
        return
    write_volumes(volumes := read_volumes())
    found = handover.sources(version)
    for volume in found.values():
        if lack := absence(volume):
            raise Failure(f"it was not changed: {lack}")
    for folder in version.data_folders:
        progress(f"{version.service}: copying its volume {folder.name}")
        source = Path(found[str(folder)].folder) if str(folder) in found else folder
        copies.claim(folder, version.service)
        for one in {source, folder}:
            _end_trial(one, _kept_revisions())
        if not copies.is_same(source, folder):
            copies.replace_with_copy(folder, source, version.revision)
            continue
        is_outdated = any(str(folder) in one.former for one in volumes)
        if is_outdated and str(folder) not in found and not handover.is_accepted:
            copies.set_aside(folder, folder)
        if folder.exists():
            copies.save(folder, version.revision)


def commit(version: Version, handover: Handover) -> None:
    """Make the folders of a trial that passed the live ones. If this raises, they are not."""
    if not version.data:
        return
    earlier = sources(version, read_volumes(), handover.predecessor)
    _record(version, handover, has_copies=True)
    for folder in version.data_folders:
        attempt(partial(_keep_copy, folder, version.image, earlier.get(str(folder))))


def put_back(version: Version, healthy: Version | None = None) -> None:
    """Undo a trial of `version`. Nothing may be writing to its folders."""
    for folder in version.data_folders:
        _end_trial(folder, [healthy.revision] if healthy else [])


def let_stand(version: Version) -> None:
    """Users reach this version, so a copy that was left must never take its data's place."""
    pin_volumes()
    for folder in version.data_folders:
        copies.confirm(folder)


def lack_of_data(version: Version) -> str | None:
    """Say why a version that was kept cannot start on the data that it last wrote."""
    volumes = read_volumes() if version.data else []
    found = sources(version, volumes)
    for folder in version.data_folders:
        if volume := found.get(str(folder)):
            if lack := absence(volume):
                return lack
            is_other = folder.exists() and not copies.is_same(Path(volume.folder), folder)
            if is_other and not copies.is_unproved(folder) and str(folder) not in volume.former:
                return f"its data is in {volume.folder}, and {folder} holds other data"
        elif successor := next((v for v in volumes if str(folder) in (v.folder, *v.former)), None):
            return f"its data in {folder} has passed to {successor.app}, in {successor.folder}"
        elif copies.is_unproved(folder) or not copies.holds_data(folder):
            return f"{folder} is missing, or was never in use"
    return None


def settle(version: Version) -> None:
    """Finish or undo what a switch left, before a start that users reach."""
    if not version.data:
        return
    if lack := lack_of_data(version):
        raise Failure(lack)
    own, moves = version.revision, _moves(version)
    for folder in version.data_folders:
        _end_trial(folder, [own])
    for folder, source in moves.items():
        copies.claim(folder, version.service)
        _end_trial(source, [own])
        copies.replace_with_copy(folder, source, own)
    if moves:
        _record(version, Handover())
        for folder in moves:
            copies.confirm(folder)
    else:
        # It starts on a full disk too.
        attempt(partial(_record, version, Handover()))


def set_aside_of(versions: Iterable[Version]) -> set[Path]:
    folders = (folder for version in versions for folder in version.data_folders)
    return {path for folder in folders for path in copies.set_aside_beside(folder)}


def _moves(version: Version) -> dict[Path, Path]:
    found = sources(version, read_volumes()) if version.data else {}
    pairs = ((Path(folder), Path(volume.folder)) for folder, volume in found.items())
    return {folder: source for folder, source in pairs if not copies.is_same(source, folder)}


def _kept_revisions() -> list[str]:
    return [one.current.revision for one in read_records().values() if one.current]


def _end_trial(folder: Path, kept: list[str]) -> None:
    if not (copy := copies.pending(folder)):
        return
    has_passed = (copy.name in kept and folder.exists()) if copy.is_dir() else is_live(folder)
    if has_passed:
        copies.confirm(folder)
    else:
        copies.undo(folder)


def _record(version: Version, handover: Handover, has_copies: bool = False) -> None:
    with exclusively(RUNTIME / "volumes.lock"):
        before = read_volumes()
        found, folders = sources(version, before, handover.predecessor), set(version.data.values())
        after = [
            replace(
                one,
                app=version.service if one.app == handover.predecessor else one.app,
                former=[folder for folder in one.former if folder not in folders],
            )
            for one in before
            if one not in found.values() and one.folder not in folders
        ]
        for inside, folder in version.data.items():
            after.append(volume := volume_of(version, inside))
            if earlier := found.get(folder):
                volume.former = sorted({*earlier.former, earlier.folder} - folders)
                is_replaced = has_copies and _replaces_copy(earlier, version.image)
                volume.earlier_image = earlier.image if is_replaced else earlier.earlier_image
        if (after := sorted(after, key=lambda one: one.folder)) == before:
            return
        error = attempt(partial(write_volumes, after)).error
        # The first of its two copies is the one that is read.
        if error and read_volumes() != after:
            raise Failure(f"the place of its data could not be recorded: {error}")


def _replaces_copy(earlier: Volume, image: str) -> bool:
    """A copy from before an upgrade outlasts changes that keep the image."""
    return image != earlier.image or earlier.earlier_image in ("", image)


def _keep_copy(folder: Path, image: str, earlier: Volume | None) -> None:
    copy, before = copies.pending(folder), copies.before_upgrade(folder)
    if copy and copy.is_dir():
        if earlier and before.exists() and not _replaces_copy(earlier, image):
            copies.discard(copy, folder)
        else:
            if not earlier or earlier.earlier_image == image != earlier.image:
                # It has gone back to the image that wrote this one, and may turn out to need it.
                copies.set_aside(before, folder)
            copies.discard(before, folder)
            copy.rename(before)
    copies.confirm(folder)
