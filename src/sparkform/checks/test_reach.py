"""No firewall keeps a service from its clients, or from its workers."""

from functools import partial

import pytest

from sparkform.checks.reader import Reader
from sparkform.fleet.node import Member, Node
from sparkform.resources.firewall.desired import needs_of, query
from sparkform.resources.firewall.facts import SILENT, ReadFirewall, knock
from sparkform.resources.firewall.plan import of_url, own_address
from sparkform.resources.machine.links.facts import Wiring
from sparkform.spec import Gateway
from sparkform.spec.host import LOCAL
from sparkform.ssh.route import Route
from sparkform.ssh.shell import NoPassword

_RULE = "`sparkform status` gives the firewall's rule"


def test_url_is_reached_from_here(agent: Reader, wiring: Wiring, lan_server: Member) -> None:
    _reach(agent, wiring, lan_server.node, lan_server.name, lan_server.port)


def test_gateway_is_reached_from_here(
    agent: Reader, wiring: Wiring, node: Node, gateway: Gateway
) -> None:
    if gateway.listen != "lan":
        pytest.skip(f"the gateway of {node.name} is not on the LAN")
    _reach(agent, wiring, node, "gateway", gateway.port)


def _reach(agent: Reader, wiring: Wiring, node: Node, name: str, port: int) -> None:
    route = Route(node.spec.address, node.spec.ssh)
    is_direct = node.spec.address != LOCAL and route.is_direct
    if not (is_direct and (address := own_address(route.setting("hostname"), wiring))):
        pytest.skip(f"SSH does not reach {node.name} over the network at its own address")
    outcome = knock(address, port)
    fault = of_url(node.name, name, port, address, outcome, partial(agent, node, ReadFirewall()))
    assert not fault, f"{fault.cause}; {_RULE}"


def test_group_passes_the_link(agent: Reader, node: Node, group_member: Member) -> None:
    try:
        # The host's own filter keeps other users from its peers, which would pass for an answer.
        found = agent(node, query(node), as_root=True)
    except NoPassword as error:
        pytest.skip(f"only root may try the link of {group_member.name}, and {error}")
    outcomes = zip(needs_of(node), found, strict=True)
    silent = [
        f"no answer from {need.connection.address}:{need.connection.port}"
        for need, outcome in outcomes
        if need.member == group_member and outcome == SILENT
    ]
    assert not silent, f"{'; '.join(silent)}; {_RULE}"
