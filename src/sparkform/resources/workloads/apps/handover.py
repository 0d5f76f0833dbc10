"""Decide whose data each app starts on, and refuse where that is in doubt. Pure."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.data import Handover
from sparkform.resources.units.host.ledger import Volume, sources
from sparkform.resources.units.records import Version
from sparkform.resources.workloads.apps.facts import VolumeFacts
from sparkform.spec.problems import Invalid


@dataclass
class Handovers:
    """Each is by an app's name."""

    chosen: dict[str, Handover] = field(default_factory=dict)
    refused: dict[str, Invalid] = field(default_factory=dict)
    # These stay, since an app that is paused may be a new name for them.
    awaited: set[str] = field(default_factory=set)


def handovers(
    wanted: Sequence[Version],
    parked: Collection[str],
    units: UnitFacts,
    found: VolumeFacts,
    accepted: Collection[str],
) -> Handovers:
    kept = {
        r.current.service for r in units.records.values() if r.current and r.current.is_isolated
    }
    programs = {one.service: program_of(one.image) for one in wanted}
    # An app that has gone, or that now runs another program, may have left its data to another.
    loose = [
        one
        for one in found.volumes
        if one.app not in parked and programs.get(one.app) != program_of(one.image)
    ]
    apps = [one for one in wanted if one.data]
    rivals = {one.service: _rivals(one, found, loose, kept) for one in apps}
    made = Handovers()
    for app in apps:
        name, theirs = app.service, rivals[app.service]
        names = {one.app for one in theirs}
        if units.is_paused(name):
            made.awaited |= names
            continue
        others = (v for other in rivals.keys() - {name, *accepted} for v in rivals[other])
        is_sole = len(names) == 1 and names.isdisjoint({*programs, *(one.app for one in others)})
        is_successor = is_sole and name not in accepted and _is_renamed(app, theirs, found, kept)
        handover = Handover(theirs[0].app if is_successor else "")
        doubt = next(_doubts(app, [] if is_successor else theirs, handover, found), None)
        if name in accepted and (doubt or name not in kept):
            made.chosen[name] = Handover(is_accepted=True)
        elif doubt:
            made.refused[name] = doubt
        elif is_successor:
            made.chosen[name] = handover
    return made


def program_of(image: str) -> str:
    """The last part of an image's name, which a new tag or another registry leaves as it is."""
    return image.rpartition(":")[0]


def refusal(app: Version, cause: str, to_keep: str) -> Invalid:
    home = app.data_folders[0].parent
    flag = f"run `sparkform apply --accept-data {app.service}`"
    fix = f"{to_keep}. To start it on whatever {home} then holds, even nothing, {flag}"
    return Invalid(cause, fix, at=("volumes",))


def _rivals(app: Version, found: VolumeFacts, loose: list[Volume], kept: set[str]) -> list[Volume]:
    """Find other apps' volumes that may be meant for this one. The likeliest kind alone counts."""
    own, program = found.of(app.service), program_of(app.image)
    is_unchanged = any(program_of(one.image) == program for one in own)
    if is_unchanged and app.service in kept:
        return []
    loose = [one for one in loose if one.app != app.service]
    alike = [one for one in loose if program_of(one.image) == program]
    kinds = [[one for one in alike if one.app in kept]]
    if not own:
        kinds.append([one for one in loose if _was_called(one, app.service)])
        kinds.append([one for one in loose if one.app in kept and one.inside in app.data])
    return next(filter(None, kinds if is_unchanged else [*kinds, alike]), [])


def _is_renamed(app: Version, theirs: list[Volume], found: VolumeFacts, kept: set[str]) -> bool:
    """In one edit, or back to an earlier name. An app that went long ago may be a stranger's."""
    if found.of(app.service) or not found.unrecorded.isdisjoint(app.data.values()):
        return False
    is_alike = theirs[0].app in kept and program_of(theirs[0].image) == program_of(app.image)
    is_back = any(_was_called(one, app.service) for one in theirs)
    return (is_alike or is_back) and bool(sources(app, theirs, theirs[0].app))


def _was_called(volume: Volume, name: str) -> bool:
    return any(PurePosixPath(one).parent.name == name for one in (volume.folder, *volume.former))


def _doubts(
    app: Version, rivals: list[Volume], handover: Handover, found: VolumeFacts
) -> Iterator[Invalid]:
    name, continued = app.service, sources(app, found.volumes, handover.predecessor)

    def torn(folder: str, other: str, whose: str) -> Invalid:
        cause = f"{name} would start on {folder}, but its data may be in {other}, {whose}"
        steps = "pause any app that uses that, and move it to the first one's place"
        return refusal(app, cause, f"if it should have the second folder, {steps}")

    for rival in rivals:
        folder = app.data.get(rival.inside) or next(iter(app.data.values()))
        yield torn(folder, rival.folder, f"which {rival.app} last wrote")
    for folder in app.data.values():
        if volume := continued.get(folder):
            if lack := found.absent.get(volume.folder):
                place = "" if volume.folder == folder else f", so it cannot be copied to {folder}"
                cause = f"the data of {name} is away: {lack}{place}"
                yield refusal(app, cause, "mount its disk, or put the folder back")
            continue
        for other in found.volumes:
            is_theirs = folder in (other.folder, *other.former) and folder in found.present
            if is_theirs and other.app not in (name, handover.predecessor):
                yield torn(folder, other.folder, f"where {other.app} has carried on with it")
        for stray in sorted(found.unrecorded - {folder}):
            if PurePosixPath(stray).parts[-2:] == PurePosixPath(folder).parts[-2:]:
                yield torn(folder, stray, "under an earlier `storage`")
