from dataclasses import replace
from ipaddress import IPv4Interface

import pytest

from sparkform.agent.network import Address, Device
from sparkform.resources.gateway.desired import GatewayHost, routing_of, socket_units
from sparkform.resources.gateway.facts import GatewayFacts, outward_addresses
from sparkform.resources.gateway.host import config
from sparkform.resources.gateway.plan import plan_routes
from sparkform.resources.machine.links.desired import addresses_of_peer
from sparkform.resources.units.facts import fingerprint
from sparkform.resources.units.secret_files import SALT
from support.facts import lines_of, running, version
from support.fleets import TINY

KEYS = "keys: {me: {env: ME}}"


def fleet(folder, gateway=KEYS, b="chat", links=""):
    hosts = {"a": "chat", "b": b}
    entries = (f"{h}: {{services: {{{s}: {{model: {TINY}}}}}}}" for h, s in hosts.items())
    folder.write(f"hosts: {{{', '.join(entries)}}}\n{links}", all=f"gateway: {{{gateway}}}")
    return folder.nodes()["a"]


def bare(number, *versions):
    addresses = [IPv4Interface(f"192.0.2.{number}/24")]
    return GatewayHost(
        GatewayFacts(certificate=f"of {number}", addresses=addresses), running(*versions), 9
    )


@pytest.fixture
def seen(folder, monkeypatch):
    """Both hosts, once a's routes are set."""
    monkeypatch.setenv("ME", "mine")
    node, seen = fleet(folder), {"a": bare(1), "b": bare(2)}
    routing, files = routing_of(node, node.spec.gateway, seen)
    assert "mine" not in str(files.contents)
    found = replace(seen["a"].gateway, routing=routing, running=routing.digest, has_sockets=True)
    secrets = {path: fingerprint(SALT, text.encode()) for path, text in files.contents.items()}
    own = GatewayHost(
        replace(found, socket_units=socket_units()), replace(running(), secrets=secrets), 9
    )
    return seen | {"a": own}


def changes(node, seen):
    return " ".join(lines_of(plan_routes(node, node.spec.gateway, seen))).partition(": ")[2]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({}, ""),
        ({"gateway": f"{KEYS}, listen: lan"}, "listen localhost -> lan"),
        ({"gateway": f"{KEYS}, port: 80"}, "port 4000 -> 80, b is now at 192.0.2.2:81"),
        ({"gateway": "keys: {you: {env: ME}}"}, "key me revoked, key you added"),
        ({"gateway": f"{KEYS}, max_body: 64 MiB"}, "max_body 32 MiB -> 64 MiB"),
        ({"gateway": f"{KEYS}, origins: none"}, "origins any -> none"),
        ({"b": "coder"}, "add coder on b, drop chat on b"),
        ({"links": "links: [{hosts: [a, b]}]"}, "b is now at 192.168.100.11:4001"),
    ],
)
def test_a_change_is_named(folder, seen, keys, said):
    assert changes(fleet(folder, **keys), seen) == said


def test_so_is_another_text_for_the_same_routes(folder, seen, monkeypatch):
    monkeypatch.setattr(config, "PATHS", (*config.PATHS, "/v1/audio/speech"))
    assert changes(fleet(folder), seen) == "this sparkform configures HAProxy differently"


def test_a_key_that_is_unset_keeps_the_hosts_or_is_refused(folder, seen, monkeypatch):
    monkeypatch.setenv("ME", "another")
    assert changes(fleet(folder), seen) == "key me changed"
    monkeypatch.delenv("ME")
    assert changes(fleet(folder), seen) == ""
    node = fleet(folder, "keys: {you: {env: ME}}")
    (problem,) = plan_routes(node, node.spec.gateway, seen).problems
    assert problem.place.key.endswith("gateway.keys.you") and "$ME is not set" in problem.cause


def test_a_route_stays_for_a_host_outside_the_run_and_until_its_service_has_left(folder, seen):
    node = fleet(folder, b="coder")
    assert changes(node, {"a": seen["a"]}) == ""
    assert changes(node, seen | {"b": bare(2, version("chat"))}) == "add coder on b"
    assert changes(fleet(folder), seen | {"b": bare(3)}) == "b is now at 192.0.2.3:4001"


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"running": "other"}, "it runs with others"),
        ({"has_sockets": False}, "its files need mending"),
        ({"certificate": "made anew"}, "it has a new certificate"),
        ({"is_whole": False}, "its files need mending"),
        ({"routing": None}, "chat, on port 4000"),
    ],
)
def test_it_is_judged_by_what_runs(folder, seen, fault, said):
    own = seen["a"]._replace(gateway=replace(seen["a"].gateway, **fault))
    assert changes(fleet(folder), seen | {"a": own}) == said


def test_a_peer_is_reached_on_a_shared_network_and_never_on_dockers(folder):
    def entry(name, address, has_carrier=True):
        return Device(name, [Address(IPv4Interface(f"{address}/24"))], has_carrier)

    listing = [entry("docker0", "172.17.0.1"), entry("eth1", "10.0.1.2"), entry("wl0", "10.0.2.2")]
    listing.append(entry("unplugged", "10.0.3.2", has_carrier=False))
    theirs = outward_addresses(listing, [{"dst": "default", "dev": "wl0"}])
    node = fleet(folder)
    for own, chosen in (
        ("10.0.1.1", "10.0.1.2"),
        ("172.17.0.1", "10.0.2.2"),
        ("10.0.3.1", "10.0.2.2"),
    ):
        assert addresses_of_peer(node, [IPv4Interface(f"{own}/24")], "b", theirs)[0] == chosen
