"""A key guards every route that runs the model, also for a caller on the LAN."""

import pytest

from sparkform.agent.network import request
from sparkform.checks.reader import Reader
from sparkform.fleet.node import Member, Node
from sparkform.resources.workloads.services.host.health_request import question
from sparkform.resources.workloads.services.host.open_routes import FindOpenRoutes
from sparkform.spec.host import LOCAL
from sparkform.ssh.route import Route


def test_key_guards_every_route(agent: Reader, node: Node, keyed_server: Member) -> None:
    name, port, service = keyed_server.name, keyed_server.port, keyed_server.service
    routes = agent(node, FindOpenRoutes(port))
    assert not routes, f"{name} asks for no key on {', '.join(routes)}"
    if service.listen != "lan" or node.spec.address == LOCAL:
        return
    address = Route(node.spec.address, node.spec.ssh).setting("hostname")
    status, text = request(port, *question(service.probed_by, keyed_server.alias), address=address)
    if not status:
        pytest.skip(f"{name} was asked only on its host: {address}:{port} from here gives {text}")
    is_closed = status == 401 or service.health
    assert is_closed, f"{name} gave {status} at {address}:{port} to a caller with no key"
    routes = FindOpenRoutes(port, address).run()
    assert not routes, f"{name} asks the LAN for no key on {', '.join(routes)}"
