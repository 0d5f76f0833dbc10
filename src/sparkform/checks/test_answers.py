"""Each service answers sensibly, and only to its key."""

from dataclasses import replace
from functools import partial

import pytest

from sparkform.checks.reader import Reader, smoke_query
from sparkform.fleet.node import Member, Node
from sparkform.resources.units.host.probe import probe_of
from sparkform.resources.workloads.kind import WorkloadFacts
from sparkform.resources.workloads.managed.plan import OwnersUnits
from sparkform.resources.workloads.services.desired import drafted_query
from sparkform.resources.workloads.services.host.health_request import Ask
from sparkform.ssh.shell import NoPassword


def test_service_answers(agent: Reader, serving: WorkloadFacts, server: Member) -> None:
    # A frozen server would keep the questions waiting for minutes.
    assert server.unit not in serving.hung, f"{server.name} is hung"
    asked = smoke_query(server, serving)
    try:
        result = agent(server.node, asked, as_root=bool(asked.key_file))
    except NoPassword as error:
        pytest.skip(f"{server.name} was not asked: {server.service.key} is unset here, and {error}")
    fault = result.failure or result.doubt or result.unheard
    assert not fault, f"{server.name}: {fault}"


def test_drafter_drafts(agent: Reader, serving: WorkloadFacts, drafting_server: Member) -> None:
    name, smoke = drafting_server.name, smoke_query(drafting_server, serving)
    query = replace(drafted_query(drafting_server, smoke.key_file, asks=True), key=smoke.key)
    try:
        proposed = agent(drafting_server.node, query, as_root=bool(smoke.key_file)).proposed
    except NoPassword as error:
        pytest.skip(f"{name} was not asked: its key is unset here, and {error}")
    if proposed is None and not drafting_server.engine.drafted_metrics:
        pytest.skip(f"the engine of {name} does not say what it drafts")
    assert proposed, f"{name} has a drafter, and drafts no token"


def test_key_is_enforced(agent: Reader, node: Node, keyed_server: Member) -> None:
    if keyed_server.health:
        pytest.skip(f"{keyed_server.name} takes no question, so only its routes are tried")
    ask = partial(Ask, keyed_server.port, keyed_server.service.task, keyed_server.alias)
    assert agent(node, ask(None)).status == 401
    assert agent(node, ask("not-the-key")).status == 401


def test_managed_units_answer(agent: Reader, serving: WorkloadFacts, node: Node) -> None:
    for one in OwnersUnits.of(serving, {}, ()).recorded.values():
        lack = not one.is_paused(serving.pauses) and agent(node, probe_of(one))
        assert not lack, f"{one.service} has not {lack}"
