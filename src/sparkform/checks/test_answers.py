"""Each service answers a real request, and only to its key."""

from functools import partial

from sparkform.checks.fixtures import Reader
from sparkform.engines.placement import API_KEY
from sparkform.fleet.node import Member, Node
from sparkform.resources.services.host.health_request import Ask
from sparkform.resources.services.plan import ServiceFacts
from sparkform.resources.units.host.probe import Probe


def test_service_answers(agent: Reader, serving: ServiceFacts, server: Member) -> None:
    secret, record = server.service.key, serving.records.get(server.unit)
    ask = partial(Ask, server.port, server.service.task, server.alias)
    if secret and not secret.reveal_token() and record and record.current:
        # The controller does not have the key, and only root may read the host's.
        by_file = ask(key_file=record.current.secrets[API_KEY])
        reply = agent.shell(server.node).read(by_file, as_root=True)
    else:
        reply = agent(server.node, ask(secret.reveal_token() if secret else None))
    assert reply.answered, f"HTTP {reply.status}: {reply.text}"


def test_key_is_enforced(agent: Reader, node: Node, keyed_server: Member) -> None:
    ask = partial(Ask, keyed_server.port, keyed_server.service.task, keyed_server.alias)
    assert agent(node, ask(None)).status == 401
    assert agent(node, ask("not-the-key")).status == 401


def test_managed_units_answer(agent: Reader, serving: ServiceFacts, node: Node) -> None:
    for one in (r.latest for r in serving.records.values() if r.latest and r.latest.declared_in):
        lack = agent(node, Probe(one.unit, one.port, one.health))
        assert not lack, f"{one.service} has not {lack}"
