"""Work out what it takes to get each llama.cpp build onto a host."""

from functools import partial
from pathlib import Path

from sparkform.agent.paths import BUILDS
from sparkform.agent.web import Source
from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.lock.local import pin_file
from sparkform.lock.source import export_commit, local_archive, repo_of
from sparkform.resources.content.artifacts.host.fetch import Wanted
from sparkform.resources.content.artifacts.host.peers import FromPeer
from sparkform.resources.content.artifacts.plan import Artifact, Attempt, Supplier, Upload
from sparkform.resources.content.builds.desired import Build, builds_of
from sparkform.resources.content.builds.facts import BuildFacts
from sparkform.resources.content.builds.host.install import RehashBuilds
from sparkform.resources.content.builds.host.make import Archive, Commit, Compile, MakeBuild
from sparkform.resources.content.models.desired import store_of
from sparkform.resources.content.models.facts import ModelFacts
from sparkform.resources.machine.platform.facts import Profile
from sparkform.spec.scalars import LocalPath


def plan(node: Node, profile: Profile, found: BuildFacts, stored: ModelFacts) -> list[Artifact]:
    def attempt(build: Build, peer: Supplier | None, is_fallback: bool) -> Attempt:
        job = partial(MakeBuild, f"build-{build.id}", build.label, Path(build.folder), build.gpu)
        if peer:
            return Attempt(job(FromPeer(peer.sources(build.id))), has_fallback=True)
        source, uploads = _source(node, build, profile, stored)
        if build.source.prebuilt and isinstance(source, Archive):
            return Attempt(job(source), uploads)
        reserve, proxy = node.spec.memory.reserve, node.spec.proxy_url()
        return Attempt(job(Compile(source, build.cmake, reserve, proxy)), uploads)

    wanted = {build.id: build for build in builds_of(node, profile)}
    # A service that moves to another host finds its build here.
    spare = [
        Artifact(f"build-{name}", "llama.cpp", "", True, {name: str(BUILDS / name)})
        for name in found.builds.keys() - wanted.keys()
    ]
    return [
        Artifact(
            job_name=f"build-{build.id}",
            label=build.label,
            work=f"{'install' if build.source.prebuilt else 'compile'} {build.label}"
            + (" again, since it is damaged" if build.id in found.damaged else ""),
            is_present=build.id in found.builds,
            paths={build.id: str(build.folder)},
            attempt=partial(attempt, build),
        )
        for build in wanted.values()
    ] + spare


def plan_rehash(node: Node, profile: Profile, found: BuildFacts, every_file: bool) -> Plan:
    """Hash every build, or those that an earlier release made."""
    chosen = found.builds if every_file else found.unlisted
    builds = [build for build in builds_of(node, profile) if build.id in chosen]
    job = RehashBuilds("rehash-builds", "builds", [Path(build.folder) for build in builds])
    return Plan([Step(job, [f"hash {build.label}" for build in builds])] if builds else [])


def _source(
    node: Node, build: Build, profile: Profile, stored: ModelFacts
) -> tuple[Commit | Archive, list[Upload]]:
    source, commit, pin = build.source, str(build.pin.commit), build.pin.file
    store, by_host = store_of(node, profile), node.spec.download == "host"
    if pin is None and by_host and not isinstance(source.repo, LocalPath):
        return Commit(repo_of(source), commit), []
    local = local_archive(source) if pin else export_commit(repo_of(source), commit)
    file = (pin or pin_file(Path(str(local)), "llama.cpp")).for_agent()
    server = partial(Source, str(source.archive), "the archive's server")
    if by_host and not local:
        return Archive(Path(store), Wanted(file, [server(proxy=node.spec.proxy_url())])), []
    upload = Upload(file, local or server, store, stored.arrived(file.digest))
    return Archive(Path(store), Wanted(file, [upload.seen_from(node)])), [upload]
