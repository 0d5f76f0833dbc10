"""Bring an image into Docker under a tag of sparkform's, and take it out again."""

import io
import json
import os
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import field
from pathlib import Path

from sparkform.agent.docker import image_id
from sparkform.agent.jobs import Job, Progress
from sparkform.agent.paths import DOCKER, IMAGES, PREPARING, RUNTIME, SCRATCH
from sparkform.agent.protocol import Data
from sparkform.agent.records import change_host_record, host_record, remember_store
from sparkform.agent.registry import Repository
from sparkform.agent.system import Failure, exclusively, run, tail, write_json
from sparkform.agent.web import FAULTS, Source
from sparkform.resources.content.artifacts.host.fetch import Wanted, obtain, partial_path
from sparkform.resources.content.artifacts.host.peers import FromPeer

# A peer says nothing while Docker writes the image out.
_PACKING_SECONDS = 3600


class FromHost(Data):
    image: str


class FromRegistry(Data):
    repository: Repository
    digest: str


class FromBlobs(Data):
    """The controller has sent them, or `repository` has them behind a proxy that Docker lacks."""

    store: Path
    blobs: list[Wanted]
    repository: Repository | None


class BringImage(Job[None]):
    tag: str
    # A further name, by which the host's owner runs it.
    alias: str | None
    way: FromHost | FromRegistry | FromPeer | FromBlobs = field(compare=False)

    def run(self, progress: Progress) -> None:
        with change_host_record() as record:
            record.images.add(self.tag)
        # Two names may be pinned to one image.
        with exclusively(RUNTIME / f"image-{self.tag.rpartition(':')[2]}.lock"):
            match None if image_id(self.tag) else self.way:
                case FromHost(image=image):
                    run(DOCKER, "tag", image, self.tag)
                case FromRegistry(repository=repository, digest=digest):
                    _from_registry(progress, self.tag, repository, digest)
                case FromPeer() as peer:
                    _from_peer(progress, peer)
                case FromBlobs() as blobs:
                    _from_blobs(progress, self.tag, blobs)
        if self.alias:
            _name(self.alias, self.tag)


def remove(tag: str) -> None:
    """Docker deletes the layers only if no one else has a name for them."""
    if not tag.startswith(f"{IMAGES}/"):
        raise Failure(f"{tag} is not sparkform's to delete")
    aliases = host_record().aliases
    own = [alias for alias in aliases if aliases[alias] == tag]
    if content := image_id(tag):
        # After a power cut it would still hold its image. One that runs is not removed.
        run(DOCKER, "rm", "--volumes", PREPARING, check=False)
        run(DOCKER, "image", "rm", *(a for a in own if image_id(a) == content), tag)
    with change_host_record() as record:
        record.images.discard(tag)
        record.aliases = {alias: aliases[alias] for alias in aliases if alias not in own}


def _name(alias: str, tag: str) -> None:
    with change_host_record() as record:
        earlier, content = record.aliases.pop(alias, None), image_id(alias)
        if content is None or (earlier and content == image_id(earlier)):
            run(DOCKER, "tag", tag, alias)
            record.aliases[alias] = tag


def _from_registry(progress: Progress, tag: str, origin: Repository, digest: str) -> None:
    name = f"{origin.registry}/{origin.name}@{digest}"
    if image_id(name):
        run(DOCKER, "tag", name, tag)
        return
    with tempfile.TemporaryDirectory(dir=RUNTIME) as settings:
        # `docker login` would leave the password on the disk.
        is_hub = origin.registry == "docker.io"
        server = "https://index.docker.io/v1/" if is_hub else origin.registry
        logins = {"auths": {server: {"auth": origin.encoded_login}}}
        write_json(Path(settings, "config.json"), logins)
        environment = os.environ | ({"DOCKER_CONFIG": settings} if origin.login else {})
        _pull(progress, name, environment)
    run(DOCKER, "tag", name, tag)
    # With its tag as its only name, the image goes when the tag does.
    run(DOCKER, "image", "rm", name)


def _pull(progress: Progress, name: str, environment: dict[str, str]) -> None:
    progress("pulling")
    log, layers, done = "", 0, 0
    with subprocess.Popen(
        [DOCKER, "pull", name],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        env=environment,
    ) as puller:
        for line in puller.stdout or ():
            log += line
            layers, done = layers + ("fs layer" in line), done + ("Pull complete" in line)
            progress(f"pulling, {done} of {layers} layers done" if done else "pulling")
    if puller.returncode:
        raise Failure("Docker could not pull it", tail(log))


def _from_peer(progress: Progress, peer: FromPeer) -> None:
    # With no name, it cannot outlast a job that is killed, or a power cut.
    with tempfile.TemporaryFile(dir=SCRATCH) as unnamed:
        archive = Path(f"/proc/{os.getpid()}/fd/{unnamed.fileno()}")
        peer.pull(archive, progress, _PACKING_SECONDS)
        progress("loading into Docker")
        run(DOCKER, "load", "--quiet", "--input", archive)


def _from_blobs(progress: Progress, tag: str, way: FromBlobs) -> None:
    remember_store(way.store)
    digests = [blob.file.digest for blob in way.blobs]
    paths = {digest: partial_path(way.store, digest) for digest in digests}
    total, done = sum(blob.file.size for blob in way.blobs), 0
    # Images share layers, and each deletes its own once it is loaded.
    with exclusively(RUNTIME / "layers.lock"):
        for blob, digest in zip(way.blobs, digests, strict=True):
            if way.repository:
                blob.origins.append(_blob_source(way.repository, digest))
            obtain(progress, way.store, blob, paths[digest], done, total)
            done += blob.file.size
        progress("loading into Docker")
        _load(tag, digests, paths)
        for path in paths.values():
            path.unlink()


def _blob_source(repository: Repository, digest: str) -> Source:
    try:
        return repository.source(f"blobs/sha256:{digest}")
    except FAULTS as error:
        raise Failure(f"{repository.registry} did not deliver a layer: {error}") from None


def _load(tag: str, digests: list[str], paths: dict[str, Path]) -> None:
    """Load it as an archive in the layout of `docker save`, which may hold compressed layers."""
    listing = [{"Config": digests[0], "RepoTags": [tag], "Layers": digests[1:]}]
    entry, content = tarfile.TarInfo("manifest.json"), json.dumps(listing).encode()
    entry.size = len(content)
    with subprocess.Popen(
        [DOCKER, "load", "--quiet"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as loader:
        # If Docker gives up, its own message says why.
        with suppress(BrokenPipeError), tarfile.open(fileobj=loader.stdin, mode="w|") as archive:
            for digest, path in paths.items():
                archive.add(path, digest)
            archive.addfile(entry, io.BytesIO(content))
        log = loader.communicate()[0].decode(errors="replace")
    if loader.returncode or not image_id(tag):
        raise Failure("Docker could not load it", tail(log))
