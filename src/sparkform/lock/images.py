"""Pin images to their digests, with the architectures that each is built for."""

import http.client
import urllib.error
from collections.abc import Iterator
from contextlib import contextmanager

from sparkform.agent.registry import Repository
from sparkform.agent.system import Failure, Json
from sparkform.agent.web import Source, explain, is_transient
from sparkform.lock.pins import FilePin, ImageBuild, ImagePin
from sparkform.lock.unreachable import SourceUnreachable
from sparkform.spec import Host
from sparkform.spec.image import Image
from sparkform.spec.problems import Invalid

# Docker's name for each `uname -m`.
ARCHITECTURES = {"aarch64": "arm64", "x86_64": "amd64"}


def repository_of(name: str, host: Host) -> Repository:
    image = Image.parse(name)
    account = host.registries.get(image.registry)
    password = account.password.reveal() if account else None
    login = f"{account.user}:{password}" if account and password else None
    return Repository(image.registry, image.repository, login)


def pin_image(name: str, host: Host) -> ImagePin:
    repository, builds = repository_of(name, host), dict[str, ImageBuild]()
    with asking(name, host):
        digest, top = repository.document("manifests", Image.parse(name).version)
        for platform, own_digest in _platforms(repository, digest, top):
            architecture = str(platform.get("architecture"))
            if platform.get("os") == "linux" and architecture in ARCHITECTURES.values():
                layers = repository.document("manifests", own_digest)[1]["layers"]
                size = sum(layer["size"] for layer in layers)
                builds.setdefault(architecture, ImageBuild(digest=own_digest, size=size))
    if not builds:
        raise Invalid(f"{name} has no build for Linux on arm64 or amd64", "choose another tag")
    return ImagePin(digest=digest, builds=dict(sorted(builds.items())))


def blobs_of(name: str, build: ImageBuild, host: Host) -> list[FilePin]:
    """Its configuration, and then its layers."""
    with asking(name, host):
        manifest = repository_of(name, host).document("manifests", build.digest)[1]
        blobs = [manifest["config"], *manifest["layers"]]
        sizes = [(blob["digest"].removeprefix("sha256:"), blob["size"]) for blob in blobs]
        return [FilePin(name=digest[:12], size=size, digest=digest) for digest, size in sizes]


@contextmanager
def asking(name: str, host: Host) -> Iterator[None]:
    """Tell a mistake in the fleet's files from a fault of the registry's."""
    registry = Image.parse(name).registry
    retry = "check the controller's network, then rerun"
    try:
        yield
    except urllib.error.HTTPError as error:
        if error.code == 429 and registry not in host.registries:
            retry = f"rerun later, or to raise its limit, {_login_advice(registry, host)}"
        if is_transient(error.code):
            raise SourceUnreachable(
                f"{registry} answered HTTP {error.code} for {name}", retry
            ) from None
        cause = f"{name} does not exist, or is private (HTTP {error.code})"
        raise Invalid(cause, f"check the name, or {_login_advice(registry, host)}") from None
    except (OSError, http.client.HTTPException, Failure) as error:
        cause, cure = explain(Source(repository_of(name, host).url), error)
        raise SourceUnreachable(
            f"{registry} did not answer for {name}: {cause}", cure or retry
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError):
        cause = f"what {registry} sent for {name} is not an image's manifest"
        raise Invalid(cause, "check the name") from None


def _platforms(repository: Repository, digest: str, top: Json) -> list[tuple[Json, str]]:
    if "manifests" in top:
        return [(entry.get("platform", {}), entry["digest"]) for entry in top["manifests"]]
    return [(repository.document("blobs", top["config"]["digest"])[1], digest)]


def _login_advice(registry: str, host: Host) -> str:
    if account := host.registries.get(registry):
        state = "" if account.password.reveal() else ", which is unset"
        return f"the password in {account.password}{state}"
    user = "$oauthtoken" if registry == "nvcr.io" else "NAME"
    return f"add `registries: {{{registry}: {{user: {user}, password: {{env: NAME}}}}}}`"
