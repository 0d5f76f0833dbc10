"""Refuse a host whose Docker cannot run its images, and ready one that can."""

from collections.abc import Iterator

from sparkform.agent.system import format_size
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.resources.content.docker.facts import CdiFacts
from sparkform.resources.content.docker.host import RefreshCdi, StartDocker
from sparkform.resources.content.images.desired import image_of, images_of
from sparkform.resources.content.images.facts import ImageFacts
from sparkform.spec import Problem
from sparkform.spec.problems import Invalid

# The first with `docker run --pull never`.
_OLDEST = 20, 10
# A layer is on the disk packed and unpacked at once, and unpacks to about twice its size.
_DISK_PER_BYTE = 3


def plan(node: Node, machine: str, found: dict[str, ImageFacts], cdi: CdiFacts | None) -> Plan:
    """`found` has this host, and those that must have the same local images."""
    problems = [*_problems(node, machine, found[node.name], cdi), *_unequal_images(node, found)]
    steps = [] if found[node.name].answers else [Step(StartDocker(), ["start Docker"])]
    if cdi and cdi.fault:
        steps.append(Step(RefreshCdi(), [f"generate the CDI spec: {cdi.fault}"]))
    return Plan(steps, problems=problems)


def _problems(
    node: Node, machine: str, found: ImageFacts, cdi: CdiFacts | None
) -> Iterator[Problem]:
    images = images_of(node)
    for error in _lacks(node, found, cdi):
        yield node.fleet.problem(error, *images[0].at)
    for image in images:
        if image.pin and not image.build(machine):
            cause = f"{image.name} is built for {' and '.join(image.pin.builds)} only"
            error = Invalid(f"{cause}, and {node.name} is {machine}", "choose another image or tag")
            yield node.fleet.problem(error, *image.at)
        elif not image.pin and found.answers and image.name not in found.fingerprints:
            cause = f"{node.name} has no image {image.name}, and a name with no `/` is not pulled"
            fix = f"build it there; one from Docker Hub is written library/{image.name}"
            yield node.fleet.problem(Invalid(cause, fix), *image.at)
    absent = [image for image in images if image.tag() not in found.images]
    needed = _DISK_PER_BYTE * sum(build.size for i in absent if (build := i.build(machine)))
    if found.free_disk is not None and needed > found.free_disk:
        cause = (
            f"{node.name} needs about {format_size(needed)} of disk for images, "
            f"and its Docker has {format_size(found.free_disk)}"
        )
        yield node.fleet.problem(Invalid(cause, "run `sparkform prune`"), *absent[0].at)


def needs_gpu(node: Node) -> bool:
    return any(one.image and one.uses_gpu for one in node.supplied)


def _lacks(node: Node, found: ImageFacts, cdi: CdiFacts | None) -> Iterator[Invalid]:
    if not found.is_installed:
        yield Invalid(f"{node.name} has no Docker, which DGX OS has", "install docker-ce")
    elif found.version and found.version < _OLDEST:
        yield Invalid(f"the Docker of {node.name} is older than 20.10", "upgrade it")
    if cdi and not cdi.has_toolkit:
        fix = "install nvidia-container-toolkit, and restart Docker"
        yield Invalid(f"{node.name} has no nvidia-ctk, so a container cannot use its GPU", fix)


def _unequal_images(node: Node, found: dict[str, ImageFacts]) -> Iterator[Problem]:
    for member in (member for member in node.members if member.service.image):
        image = image_of(member)
        hosts = [host for host in member.devices if host in found]
        if len({found[host].fingerprints.get(image.name) for host in hosts} - {None}) > 1:
            cause = f"{image.name} is not the same image on {' and '.join(sorted(hosts))}"
            fix = f"copy one: `docker save {image.name} | ssh HOST docker load`"
            yield node.fleet.problem(Invalid(cause, fix), *image.at)
