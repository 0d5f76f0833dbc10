"""Work out what it takes to get each image onto a host."""

from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path

from sparkform.agent.system import format_size
from sparkform.agent.web import Source
from sparkform.fleet.node import Node
from sparkform.lock.images import asking, blobs_of, repository_of
from sparkform.resources.content.artifacts.host.fetch import Wanted
from sparkform.resources.content.artifacts.host.peers import FromPeer
from sparkform.resources.content.artifacts.plan import Artifact, Attempt, Supplier, Upload
from sparkform.resources.content.images.desired import WantedImage, images_of, local_images
from sparkform.resources.content.images.facts import ImageFacts, ReadImages
from sparkform.resources.content.images.host import BringImage, FromBlobs, FromHost, FromRegistry
from sparkform.resources.content.models.desired import store_of
from sparkform.resources.content.models.facts import ModelFacts
from sparkform.resources.machine.platform.facts import Profile
from sparkform.spec.problems import Invalid


def query(node: Node) -> ReadImages:
    return ReadImages([image.tag() for image in images_of(node)], local_images(node))


def plan(node: Node, profile: Profile, found: ImageFacts, stored: ModelFacts) -> list[Artifact]:
    def attempt(image: WantedImage, tag: str, peer: Supplier | None, is_fallback: bool) -> Attempt:
        job = partial(BringImage, job_name(image, tag), image.name, tag, _alias(image))
        if not image.pin or tag in found.images:
            return Attempt(job(FromHost(image.name)))
        if peer:
            return Attempt(job(FromPeer(peer.sources(tag))), has_fallback=True)
        if node.spec.download == "host" and not node.spec.proxy:
            return Attempt(
                job(FromRegistry(repository_of(image.name, node.spec), image.pin.digest))
            )
        blobs, uploads = _blobs(node, image, profile, stored)
        return Attempt(job(blobs), uploads)

    def job_name(image: WantedImage, tag: str) -> str:
        # A local image is each host's own.
        scope = profile.machine if image.pin else node.name
        return f"image-{sha256(f'{image.name} {tag} {scope}'.encode()).hexdigest()[:16]}"

    artifacts = []
    for image in images_of(node):
        tag, build = image.tag(found.fingerprints.get(image.name, "")), image.build(profile.machine)
        work, size = f"keep {image.name} as {tag}", 0
        if build and tag not in found.images:
            work, size = f"pull {image.name} ({format_size(build.size)})", build.size
        is_present = tag in found.images and _is_named(image, found)
        way = partial(attempt, image, tag)
        artifacts.append(
            Artifact(job_name(image, tag), image.name, work, is_present, {tag: tag}, way, size)
        )
    return artifacts


def _alias(image: WantedImage) -> str | None:
    """Give the owner's name for it, as Docker lists it."""
    if not image.is_listed or "@" in image.name:
        return None
    name = image.name.removeprefix("docker.io/")
    name = name.removeprefix("library/") if name.count("/") == 1 else name
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _is_named(image: WantedImage, found: ImageFacts) -> bool:
    """A name that the owner gave to another image stays theirs."""
    alias = _alias(image)
    return not alias or (alias in found.images and found.aliases.get(alias) in (None, image.tag()))


def _blobs(
    node: Node, image: WantedImage, profile: Profile, stored: ModelFacts
) -> tuple[FromBlobs, list[Upload]]:
    """Docker's own pull cannot use a proxy that its daemon lacks, and the controller has none."""
    if not (build := image.build(profile.machine)):
        raise Invalid(f"{image.name} has no build for {profile.machine}", "choose another tag")
    repository, store = repository_of(image.name, node.spec), store_of(node, profile)
    files = [blob.for_agent() for blob in blobs_of(image.name, build, node.spec)]
    if node.spec.download == "host":
        proxied = replace(repository, proxy=node.spec.proxy_url())
        return FromBlobs(Path(store), [Wanted(file, []) for file in files], proxied), []

    def source(digest: str) -> Source:
        with asking(image.name, node.spec):
            return repository.source(f"blobs/sha256:{digest}")

    uploads = {
        f.digest: Upload(f, partial(source, f.digest), store, stored.arrived(f.digest))
        for f in files
    }
    wanted = [Wanted(file, [uploads[file.digest].seen_from(node)]) for file in files]
    return FromBlobs(Path(store), wanted, None), list(uploads.values())
