"""Work out which of a host's apps start or change, and whose data each takes over."""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from sparkform.fleet.node import Node
from sparkform.resources.apps.desired import apps_of, version_of
from sparkform.resources.apps.host.network import ReachGateway
from sparkform.resources.platform.facts import Profile
from sparkform.resources.units.host.data import FindLackOfRoom
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import Record, Version
from sparkform.resources.units.secret_files import choose_files
from sparkform.spec import Problem
from sparkform.spec.image import Image
from sparkform.spec.problems import Invalid


def want_apps(
    node: Node, made: UnitPlan, profile: Profile, fingerprints: Mapping[str, str]
) -> Iterator[Problem]:
    """Add them to a plan, and give what keeps any from running."""
    for app in apps_of(node):
        try:
            secrets = choose_files(app.unit, app.secrets, made.found)
            made.want(version_of(app, profile, fingerprints, secrets.paths), app.name, secrets)
        except Invalid as error:
            yield node.fleet.problem(error, *app.at)
        if app.spec.uses_gateway and node.spec.gateway:
            made.exams[app.unit] = ReachGateway(node.spec.gateway.port)


def hand_data_on(made: UnitPlan) -> None:
    """Take a new app for a renamed one if only it has the image and volumes of one that goes."""
    records = made.found.records
    leaving = [one for unit in made.remove if (one := records[unit].current) and one.data]
    new = [made.wanted[u] for u in made.start if not records.get(u, Record()).current]
    for old in leaving:
        heirs = [one for one in new if one.data and _kind(one) == _kind(old)]
        if len(heirs) == 1 == sum(_kind(other) == _kind(old) for other in leaving):
            made.heirs[heirs[0].unit] = old.unit
            made.start[heirs[0].unit] += f", and takes over from {old.service}"
        folder = PurePosixPath(next(iter(old.data.values()))).parent
        made.warnings.append(f"the volumes of {old.service} stay in {folder}")


def room_queries(made: UnitPlan) -> Iterator[FindLackOfRoom]:
    for version in (made.wanted[unit] for unit in made.start if made.wanted[unit].data):
        earlier = made.found.records.get(made.heirs.get(version.unit, version.unit), Record())
        yield FindLackOfRoom(version, earlier.current)


def _kind(app: Version) -> tuple[str, list[str]]:
    return Image.parse(app.settings["image"]).repository, sorted(app.data)
