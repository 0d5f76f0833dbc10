"""A pytest plugin: a test runs for every host (`node`) or every `workload` of the fleet."""

import os
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pytest
from testinfra.host import Host

from sparkform.checks.reader import Reader, store_query
from sparkform.fleet.node import Member, Node
from sparkform.fleet.prepare import is_set, load, prepare
from sparkform.fleet.run_checks import LIMIT_VARIABLE, WAKE_VARIABLE
from sparkform.fleet.workload import Workload
from sparkform.resources.content.models.facts import ModelFacts
from sparkform.resources.gateway.host.queues import Wake
from sparkform.resources.machine.links.facts import ReadWiring, Wiring
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.machine.system.desired import settings_of
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.plan import query as units_query
from sparkform.resources.workloads.kind import WorkloadFacts
from sparkform.spec import find_inventory

# The name of a check's argument says which processes it applies to.
_MEMBERS: dict[str, Callable[[Member], object]] = {
    "member": lambda member: True,
    "server": lambda member: not member.is_worker,
    "keyed_server": lambda member: not member.is_worker and member.service.key,
    "drafting_server": lambda m: not m.is_worker and m.engine.uses_drafter(m.service),
    "lan_server": lambda member: not member.is_worker and member.service.listen == "lan",
    "group_member": lambda member: member.service.workers and member.holds_model,
    "native": lambda member: member.build_source,
    "container": lambda member: member.in_container,
    "gpu_container": lambda member: member.in_container and member.node.spec.uses_gpu,
    "gpu_member": lambda member: member.node.spec.uses_gpu,
}

_LATER = "workload", "app", "gateway", "system"
# For a check of an on-demand service, what reads its host's units afresh.
_LOOK = pytest.StashKey[Callable[[], UnitFacts]]()


@cache
def _nodes() -> list[Node]:
    limit = os.environ.get(LIMIT_VARIABLE)
    nodes = prepare(load(find_inventory()))
    return [node for node in nodes if not limit or node.name in limit.split(",")]


def _cases(arguments: list[str]) -> tuple[list[str], dict[str, tuple[object, ...]]]:
    for argument, applies in _MEMBERS.items():
        if argument in arguments:
            members = (m for node in _nodes() for m in node.members if applies(m))
            return ["node", argument], {f"{m.node.name}:{m.label}": (m.node, m) for m in members}
    for argument in {"workload", "app"}.intersection(arguments):
        found = (one for node in _nodes() for one in node.workloads if not one.is_essential)
        found = (one for one in found if argument in ("workload", one.kind))
        return ["node", argument], {f"{w.node.name}:{w.label}": (w.node, w) for w in found}
    if "gateway" in arguments:
        having = (node for node in _nodes() if node.spec.gateway)
        return ["node", "gateway"], {node.name: (node, node.spec.gateway) for node in having}
    if "system" in arguments:
        having = (node for node in _nodes() if settings_of(node.spec.system))
        return ["node", "system"], {node.name: (node, node.spec.system) for node in having}
    if "link" in arguments:
        pairs = ((node, link) for node in _nodes() for link in node.fleet.links_of(node.name))
        return ["node", "link"], {f"{n.name}:{n.fleet.links[i]}": (n, i) for n, i in pairs}
    return ["node"], {node.name: (node,) for node in _nodes()}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # An owner's own fixture may have one of the later names.
    own = (name for name in _LATER if _has_fixture(metafunc, name))
    arguments = sorted(set(metafunc.fixturenames).difference(own))
    if not {"node", "link", *_LATER, *_MEMBERS}.isdisjoint(arguments):
        names, cases = _cases(arguments)
        metafunc.fixturenames += [] if "node" in metafunc.fixturenames else ["node"]
        metafunc.parametrize(names, list(cases.values()), ids=list(cases))


def _has_fixture(metafunc: pytest.Metafunc, name: str) -> bool:
    return bool(
        metafunc.definition.session._fixturemanager.getfixturedefs(name, metafunc.definition)
    )


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A check that applies to nothing in this fleet is no skip."""
    items[:] = [
        item
        for item in items
        if "node" not in getattr(getattr(item, "callspec", None), "params", ())
        or not any("empty parameter set" in m.kwargs.get("reason", "") for m in item.own_markers)
    ]
    if is_set(WAKE_VARIABLE):
        # So each is loaded once.
        owned = ((item, _workload_of(item)) for item in items)
        order = {id(i): f"{m.node.name}/{m.name}" for i, m in owned if m and m.is_on_demand}
        items.sort(key=lambda item: order.get(id(item), ""))


def _workload_of(item: pytest.Item) -> Workload | None:
    given = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return next((value for value in given if isinstance(value, Workload)), None)


@pytest.fixture(scope="session")
def control_folder() -> Iterator[Path]:
    """For sockets, whose paths are limited to about 100 bytes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


class Store(NamedTuple):
    profile: Profile
    stored: ModelFacts


@pytest.fixture(scope="session")
def agent() -> Iterator[Reader]:
    with ExitStack() as stack:
        reader = Reader(stack)
        # An owner's own pytest may need few of the hosts, and none of sparkform's checks.
        for node in _nodes() if LIMIT_VARIABLE in os.environ else ():
            reader.start(node, looks_ahead=True)
        yield reader


@pytest.fixture(autouse=True)
def _only_if_awake(request: pytest.FixtureRequest) -> None:
    """Skip each check of a service that is paused or asleep, unless it is to be woken."""
    if not (member := _workload_of(request.node)):
        return
    # Under an owner's own pytest, a test of the files alone needs no host.
    needs_host = LIMIT_VARIABLE in os.environ or "agent" in request.fixturenames
    if not (needs_host or member.is_on_demand):
        return
    agent, node = request.getfixturevalue("agent"), member.node
    found = agent.serving(node)
    if found.is_paused(member.name):
        pytest.skip(f"{member.label} is paused on {node.name}")
    if not member.is_on_demand:
        return
    # Since the last check, it may have gone idle or made way for another, or been asked for.
    look = request.node.stash[_LOOK] = partial(agent, node, units_query(node, is_root=False))
    if is_asleep := (now := look()).is_asleep(member.unit):
        if not is_set(WAKE_VARIABLE):
            pytest.skip(f"{member.name} is asleep on {node.name}; --deep wakes it")
        agent(node, Wake(member.alias), as_root=True)
    if is_asleep or now.starts.get(member.unit) != found.starts.get(member.unit):
        agent.forget_serving(node)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A check has found no fault if the gateway unloaded its service under it."""
    try:
        yield
    except Exception:
        member, look = _workload_of(item), item.stash.get(_LOOK, None)
        if member and look and look().is_asleep(member.unit):
            pytest.skip(f"{member.name} was unloaded on {member.node.name} during the check")
        raise


@pytest.fixture
def host(node: Node, agent: Reader) -> Host:
    return agent.host(node)


@pytest.fixture
def serving(node: Node, host: Host, agent: Reader) -> WorkloadFacts:
    return agent.serving(node)


@pytest.fixture
def shelf(node: Node, serving: WorkloadFacts, agent: Reader) -> Store:
    return Store(serving.profile, agent(node, store_query(node)))


@pytest.fixture
def wiring(node: Node, host: Host, agent: Reader) -> Wiring:
    return agent(node, ReadWiring(has_links=True, is_root=False))
