"""Decide which host fetches each artifact, and from which peer the others copy it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sparkform.agent.download import File
from sparkform.agent.jobs import Job
from sparkform.agent.web import Source
from sparkform.fleet.node import Node
from sparkform.lock.local import cache_folder
from sparkform.resources.content.artifacts.host.fetch import HostFile, Origin, Uploaded
from sparkform.resources.content.artifacts.host.peers import signature
from sparkform.spec import Fleet
from sparkform.spec.host import LOCAL


@dataclass(frozen=True)
class Upload:
    """A file that the controller brings to a host's store."""

    file: File
    # A file here, or a download. That is worded when its turn comes, as tokens are short-lived.
    origin: Path | Callable[[], Source]
    store: PurePosixPath
    arrived: int

    @property
    def local(self) -> Path:
        if isinstance(self.origin, Path):
            return self.origin
        return cache_folder("downloads") / self.file.digest

    def seen_from(self, node: Node) -> Origin:
        label = "the controller"
        return HostFile(label, str(self.local)) if node.spec.address == LOCAL else Uploaded(label)


@dataclass(frozen=True)
class Attempt:
    job: Job[None] | Job[list[str]]
    uploads: Sequence[Upload] = ()
    # Whether, if it fails, there is a way left that needs no peer and no cache.
    has_fallback: bool = False


@dataclass(frozen=True)
class Supplier:
    name: str
    addresses: list[str]
    port: int
    key: str
    # By which it is known, for this run.
    certificate: str = ""

    def sources(self, offered: str) -> list[Source]:
        # A peer throttles nothing, and one stream outruns the hash.
        return [
            Source(
                url=f"https://{address}:{self.port}/{offered}",
                label=f"{self.name} ({address})",
                token=signature(self.key, offered),
                is_peer=True,
                trusted=self.certificate,
                connections=1,
                attempts=2,
            )
            for address in self.addresses
        ]


@dataclass(frozen=True)
class Artifact:
    """A build, an image or a set of files, as one host needs it."""

    # Hosts share the artifacts that have one name.
    job_name: str
    label: str
    # What it takes to get it with no peer, for a plan.
    work: str
    is_present: bool
    # Its parts on this host, by the name under which each is offered.
    paths: dict[str, str]
    # Takes a peer, if any, and whether this is the fallback. It may read the controller's files.
    # One that the host has and does not need has none.
    attempt: Callable[[Supplier | None, bool], Attempt] | None = None
    # The bytes that `work` takes from a Hub or a registry.
    download: int = 0


def choose_suppliers(fleet: Fleet, needs: dict[str, list[Artifact]]) -> dict[str, dict[str, str]]:
    """Give, for each host, the peer that supplies each artifact that it lacks and does not make."""
    holders: dict[str, list[str]] = {}
    lackers: dict[str, list[str]] = {}
    for host, artifacts in needs.items():
        for one in artifacts:
            (holders if one.is_present else lackers).setdefault(one.job_name, []).append(host)
    suppliers: dict[str, dict[str, str]] = {host: {} for host in needs}
    for name, hosts in lackers.items():
        sources = holders.get(name) or hosts[:1]
        for host in (host for host in hosts if host not in sources):
            linked = (peer for peer in sources if fleet.link_between(host, peer) is not None)
            suppliers[host][name] = next(linked, sources[0])
    return suppliers
