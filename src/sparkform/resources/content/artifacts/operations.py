from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from ipaddress import IPv4Interface
from pathlib import Path

from gevent.lock import RLock

from sparkform.fleet.certificates import one_time_identity
from sparkform.fleet.node import Node
from sparkform.resources.content.artifacts.host.fetch import RememberStore, partial_path
from sparkform.resources.content.artifacts.host.peers import Offer, Offered
from sparkform.resources.content.artifacts.plan import (
    Artifact,
    Supplier,
    Upload,
    choose_suppliers,
)
from sparkform.resources.machine.links.desired import addresses_of_peer
from sparkform.resources.machine.links.plan import query as wiring_query
from sparkform.runtime import jobs
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.operation import Change, Changes, Result, converging, operation
from sparkform.runtime.remote import Remote, here
from sparkform.runtime.upload import download_here, upload

# Hosts would otherwise pack the same source on the controller at once.
_PREPARING = RLock()


@dataclass
class Supply:
    """One host's part in getting a kind of artifact to the whole fleet."""

    # What it is to copy, and from whom.
    copies: list[tuple[Artifact, str]]
    addresses: list[IPv4Interface]
    # Where it offers its own, once it does.
    port: int = 0


@converging
def start_fetches(node: Node, find: Callable[[Node, Remote], list[Artifact]]) -> Changes[Supply]:
    """Start on what this host is to make or download, and offer what its peers are to copy."""
    remote = here()
    # Raises this host's own refusal, which must not pass for a peer's.
    own = read_hosts(node, (), find)[node.name]

    def share_out() -> dict[str, dict[str, str]]:
        found = read_hosts(node, node.fleet.hosts, find)
        return choose_suppliers(node.fleet, {h: found[h] for h in node.fleet.hosts if h in found})

    suppliers = remote.run.once("suppliers", share_out)
    mine = suppliers.get(node.name, {})
    takers = [host for host, found in suppliers.items() if node.name in found.values()]
    addresses = read_hosts(node, takers, _addresses) if takers or mine else {}
    copies = [(one, mine[one.job_name]) for one in own if one.job_name in mine]
    supply = Supply(copies, addresses.get(node.name, []))
    for one in own:
        if not one.is_present and one.job_name not in mine:
            yield Change(partial(_begin, one, None), one.work, download=one.download)
    if takers:
        offered = [o for o in own if any(suppliers[h].get(o.job_name) == node.name for h in takers)]
        admit = [str(address.ip) for host in takers for address in addresses.get(host, ())]
        line = f"offer {', '.join(one.label for one in offered)} to {', '.join(takers)}"
        yield Change(partial(_offer, supply, offered, admit), line)
    return supply


@operation
def start_copies(node: Node, supplies: Result[Supply]) -> Changes[None]:
    """Start copying what a peer has, or is making."""

    def copy(artifact: Artifact, supplier: str) -> None:
        theirs, peer = supplies.by_host.get(supplier), None
        if theirs and theirs.port:
            addresses = addresses_of_peer(node, supplies.own.addresses, supplier, theirs.addresses)
            peer = Supplier(
                supplier, addresses, theirs.port, here().run.key, one_time_identity()[0]
            )
        _begin(artifact, peer)

    for artifact, supplier in supplies.own.copies:
        yield Change(partial(copy, artifact, supplier), f"copy {artifact.label} from {supplier}")


@operation
def wait_for_fetches(node: Node) -> Changes[None]:
    """Wait for the builds, pulls and downloads that any earlier role started."""
    if here().background:
        yield Change(partial(jobs.finish_background, here()))


def _addresses(node: Node, remote: Remote) -> list[IPv4Interface]:
    return remote.read(wiring_query(node)).reachable_addresses


def _begin(artifact: Artifact, peer: Supplier | None) -> None:
    here().background.append(_start(artifact, peer, is_fallback=False))


def _start(artifact: Artifact, peer: Supplier | None, is_fallback: bool) -> jobs.Task:
    assert artifact.attempt
    with _PREPARING:
        attempt = artifact.attempt(peer, is_fallback)

    def send_all() -> None:
        for one in attempt.uploads:
            _send(one)

    jobs.start(here(), attempt.job, send_all if attempt.uploads else None)
    fallback = partial(_start, artifact, None, is_fallback=True) if attempt.has_fallback else None
    return jobs.Task(attempt.job, fallback)


def _send(one: Upload) -> None:
    remote, origin, file = here(), one.origin, one.file
    if not isinstance(origin, Path):
        # Hosts that need the same file wait for one download.
        remote.run.once(one.local, lambda: download_here(remote, origin(), file, one.local))
    if not remote.is_local:
        remote.call(RememberStore(Path(one.store)))
        target = str(partial_path(Path(one.store), file.digest))
        upload(remote, one.local, target, one.arrived if one.arrived <= file.size else 0, file)


def _offer(supply: Supply, offered: list[Artifact], admit: list[str]) -> None:
    remote = here()
    items = {
        name: Offered(path, None if one.is_present else one.job_name)
        for one in offered
        for name, path in one.paths.items()
    }
    # An offer lasts as long as the run, which may later have other takers.
    terms = sha256(repr((items, admit)).encode()).hexdigest()[:12]
    run, identity = remote.run, "".join(one_time_identity())
    job = Offer(f"offer-{run.id}-{terms}", "peers", run.id, run.key, admit, items, identity)
    jobs.start(remote, job)
    supply.port = jobs.reach(remote, job, "listening").port
