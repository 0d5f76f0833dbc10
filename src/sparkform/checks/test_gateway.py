"""The gateway runs, wants its keys, and can reach every model. Nothing here wakes one."""

import json
import re
import warnings
from functools import partial

import pytest

from sparkform.checks.reader import Reader
from sparkform.fleet.certificates import expiry
from sparkform.fleet.node import Node
from sparkform.resources.gateway.desired import HostedGateway, version_of
from sparkform.resources.gateway.facts import AskGateway, ReadServedCertificate
from sparkform.resources.gateway.keys.desired import OWN_KEY, held_key
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.workloads.kind import WorkloadFacts
from sparkform.spec import Gateway


def test_gateway_runs_as_declared(serving: WorkloadFacts, node: Node, gateway: Gateway) -> None:
    (made := UnitPlan(serving, 0)).want(version_of(HostedGateway(node)), "the gateway")
    assert not made.start | made.repair, "; ".join((made.start | made.repair).values())


def test_gateways_certificate_is_valid(agent: Reader, node: Node, gateway: Gateway) -> None:
    if not gateway.tls:
        pytest.skip(f"the gateway of {node.name} has no `tls`")
    served = agent(node, ReadServedCertificate(gateway.port))
    if end := expiry(served, f"the certificate of {node.name}'s gateway"):
        assert not end.is_past, str(end.fault)
        warnings.warn(str(end.fault), stacklevel=1)


def test_gateway_takes_its_keys_alone(agent: Reader, node: Node, gateway: Gateway) -> None:
    ask = partial(AskGateway, gateway.port, bool(gateway.tls), "/v1/models")
    for stranger in (None, "not-a-key"):
        status, text = agent(node, ask(stranger))
        assert status == (401 if gateway.named_keys else 200), f"HTTP {status} {text[:160]}"
    keys = {name: secret.reveal_token() for name, secret in gateway.named_keys.items()}
    keys |= {str(held): held.reveal_token()} if (held := held_key(node.fleet, gateway)) else {}
    refused = [name for name, key in keys.items() if key and agent(node, ask(key))[0] != 200]
    assert not refused, f"the gateway refuses the key of {', '.join(refused)}"


def test_gateway_reaches_its_models(
    agent: Reader, serving: WorkloadFacts, node: Node, gateway: Gateway
) -> None:
    key = held.reveal_token() if (held := held_key(node.fleet, gateway)) else None
    if gateway.named_keys and not key:
        pytest.skip(f"it needs a key of {node.name}'s gateway, in {OWN_KEY}")
    status, text = agent(node, AskGateway(gateway.port, bool(gateway.tls), "/metrics", key))
    assert status == 200, f"HTTP {status} {text[:160]}"
    gauges = re.findall(r'(?m)^sparkform_(replicas_ready|peer_up){\w+=(".*")} (\d+)', text)
    figures = {(kind, json.loads(label)): int(value) for kind, label, value in gauges}
    routed = (m for name in node.fleet.gateways for m in node.peer(name).heads)
    unknown = sorted({m.alias for m in routed if ("replicas_ready", m.alias) not in figures})
    assert not unknown, f"it has no route to {', '.join(unknown)}"
    due = (m.alias for m in node.heads if not (m.is_on_demand or serving.is_paused(m.name)))
    closed = [alias for alias in due if not figures["replicas_ready", alias]]
    assert not closed, f"no replica of {', '.join(closed)} is ready"
    peers = node.fleet.gateways.keys() - {node.name}
    lost = sorted(peer for peer in peers if not figures.get(("peer_up", peer)))
    assert not lost, f"it cannot reach the gateway of {', '.join(lost)}"
