"""The unit of each process of a service."""

from collections.abc import Mapping
from dataclasses import replace

from sparkform.agent.paths import API_KEY
from sparkform.agent.protocol import encode
from sparkform.engines.placement import GroupHost, Placement, StoredFiles
from sparkform.fleet.node import Member
from sparkform.resources.content.builds.desired import build_of
from sparkform.resources.content.builds.facts import InstalledBuild
from sparkform.resources.content.images.desired import image_of
from sparkform.resources.content.models.desired import host_files, sets_of, store_of, worker_cache
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.units.host.loading import MEASURES
from sparkform.resources.units.records import Version
from sparkform.resources.units.secret_files import secret_path, secret_variables
from sparkform.resources.workloads.kind import new_version
from sparkform.resources.workloads.services.host.drafting import ReadDrafted
from sparkform.resources.workloads.services.host.probe import WORKER
from sparkform.resources.workloads.services.host.smoke import ServiceSmokeTest
from sparkform.resources.workloads.services.host.watch import Watched
from sparkform.resources.workloads.services.settings import settings_of
from sparkform.spec import Secret

# How long a worker may leave its head waiting to connect.
_WORKER_PATIENCE = 8
# For the answer to one of the owner's questions, with any thinking before it.
_ANSWER_TOKENS = 4096


def secrets_of(member: Member) -> dict[str, Secret]:
    """Give those that its unit reads, by their slots."""
    key = {API_KEY: member.service.key} if member.service.key and not member.is_worker else {}
    return key | secret_variables(member.service.env) if member.holds_model else {}


def place(
    member: Member,
    profile: Profile,
    builds: Mapping[str, InstalledBuild] = {},
    fingerprints: Mapping[str, str] = {},
    secrets: Mapping[str, str] = {},
) -> Placement:
    """Gather what its engine must know. The last three are the host's own, where it was read."""
    node, service, store = member.node, member.service, store_of(member.node, profile)
    total, hosts = node.total_memory(profile.memory), (member.head, *service.workers)
    build = build_of(member, profile) if member.build_source else None
    fingerprint = fingerprints.get(str(service.image), "")
    placed = Placement(
        service=service,
        lock=node.lock,
        name=member.name,
        unit=member.unit,
        port=member.port,
        gpu=node.spec.uses_gpu,
        total=total,
        claim=member.claim(total).total,
        program=str(build.folder) if build else image_of(member).tag(fingerprint),
        store=store,
        stored={key: StoredFiles(s.folder(store), s.files) for key, s in sets_of(member).items()},
        foreign=host_files(member, profile),
        secrets=secrets or {slot: secret_path(member.unit, slot) for slot in secrets_of(member)},
        group=[_group_host(member.on(host)) for host in hosts if service.workers],
        rank=hosts.index(node.name),
        layers=member.layers,
        second_port=member.on(member.head).second_port,
        worker_cache=None if member.holds_model else worker_cache(member, store),
    )
    if build and (installed := builds.get(build.id)):
        return replace(placed, flags=installed.flags, rpc_server=installed.rpc_server)
    return placed


def version_of(member: Member, placed: Placement) -> Version:
    parts, workers = member.engine.unit_parts(placed), member.service.workers
    # Groups follow single services, in an order that all hosts share.
    kind = MEASURES if parts.measures_free_memory else "2-" if workers else "1-"
    rank = f"{kind}{member.name}@{member.head}" if workers else kind + member.name
    stored = (found.folder / file.name for found in placed.stored.values() for file in found.files)
    foreign = (file for files in placed.foreign.values() for file in files)
    settings, watched = settings_of(member, placed), _watched(member, placed)
    prepared = member.engine.preparation(placed)
    return replace(
        new_version(member, placed.claim, rank, parts),
        uses=[placed.program, *map(str, parts.folders), *([prepared.tag] if prepared else [])],
        secrets=dict(placed.secrets),
        cache=str(placed.worker_cache) if placed.worker_cache else None,
        group=[host.name for host in placed.group],
        reads=list(map(str, (*stored, *foreign))) if member.holds_model else [],
        settings=settings,
        questions=settings.get("expect", ""),
        watch=encode(watched),
        alias=str(member.service.alias or ""),
        idle_seconds=member.service.idle if member.service.is_on_demand else 0,
    )


def smoke_test_of(member: Member) -> ServiceSmokeTest:
    service, node = member.service, member.node
    longest = member.engine.longest_request(service, node.spec, node.lock) or _ANSWER_TOKENS
    expect = [(one.ask, one.contains) for one in service.expect]
    return ServiceSmokeTest(
        service.probed_by, member.alias, expect, min(_ANSWER_TOKENS, longest // 2)
    )


def drafted_query(member: Member, key_file: str | None, asks: bool = False) -> ReadDrafted:
    """With `asks`, a server that has a drafter is made to show it."""
    engine = member.engine
    metrics = list(engine.drafted_metrics), engine.accepted_metric
    asks = asks and engine.uses_drafter(member.service)
    return ReadDrafted(member.port, member.alias, *metrics, asks, key_file=key_file)


def _watched(member: Member, placed: Placement) -> Watched | None:
    engine = member.engine
    if member.is_worker:
        # A rank ends with its head.
        return None if member.holds_model else Watched(WORKER, _WORKER_PATIENCE, None, [], None)
    metrics = list(engine.progress_metrics), engine.busy_metric
    return Watched(member.service.probed_by, engine.step_seconds(placed), member.alias, *metrics)


def _group_host(member: Member) -> GroupHost:
    node = member.node
    worker = node.name if member.is_worker else member.service.workers[0]
    link = node.fleet.link_between(member.head, worker)
    assert link is not None
    head_address = str(node.peer(member.head).addresses(link)[0].ip)
    return GroupHost(
        node.name, member.port, [str(a.ip) for a in node.addresses(link)], head_address
    )
