import json
import socket
from ipaddress import IPv4Interface

import pytest

from sparkform.resources.firewall.desired import ANY_PORT, needs_of
from sparkform.resources.firewall.facts import (
    NOT_TRIED,
    OPEN,
    REFUSED,
    SILENT,
    Firewall,
    input_chains,
    knock,
)
from sparkform.resources.firewall.plan import of_need, of_url, own_address
from sparkform.resources.machine.links.facts import Interface, Wiring
from support.fleets import PAIR
from support.registry import layer

UFW = Firewall("ufw", [], set())


@pytest.mark.parametrize(
    ("outcome", "listener", "is_blocked"),
    [
        (OPEN, "0.0.0.0:30000", False),
        (SILENT, "", True),
        (REFUSED, "0.0.0.0:30000", True),
        (REFUSED, "127.0.0.1:30000", False),
        (NOT_TRIED, "0.0.0.0:30000", False),
    ],
)
def test_a_closed_port_is_told_from_a_filtered_one(outcome, listener, is_blocked):
    fault = of_url("a", "chat", 30000, "10.0.0.1", outcome, lambda: Firewall("ufw", [], {listener}))
    assert bool(fault) == is_blocked


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("ufw", "`sudo ufw prepend allow to any port 30000 proto tcp`"),
        ("iptables", "`sudo iptables -I INPUT -p tcp --dport 30000 -j ACCEPT`"),
        ("nftables", "`sudo nft insert rule inet filter input tcp dport 30000 accept`"),
        ("firewalld", "port port=30000 protocol=tcp accept' && sudo firewall-cmd --reload`"),
        (None, "let TCP port 30000 in"),
    ],
)
def test_the_cure_is_in_the_words_of_the_hosts_firewall(kind, words):
    firewall = Firewall(kind, ["inet filter input"], set())
    assert words in of_url("a", "chat", 30000, "10.0.0.1", SILENT, lambda: firewall).fix


def test_a_head_needs_its_workers_port_alone(folder):
    nodes = folder.write(PAIR).nodes()
    (need,) = needs_of(nodes["a"])
    assert needs_of(nodes["b"]) == []
    rule = "on b, run `sudo ufw prepend allow from 192.168.100.10 to any port 50052 proto tcp`"
    assert of_need(need, SILENT, lambda: UFW).fix == rule
    assert of_need(need, SILENT, lambda: Firewall(None, [], set())) is None


def test_ranks_need_every_port_of_each_other(folder, registry):
    registry.publish("lab/vllm:1", [layer({})])
    (folder.path / "m.safetensors").write_text("weights")
    keys = f"engine: vllm, image: {registry.name}/lab/vllm:1, memory: 0.5, workers: [b]"
    hosts = f"hosts: {{a: {{services: {{x: {{model: {{file: m.safetensors}}, {keys}}}}}}}, b: }}"
    (need,) = needs_of(folder.write(f"{hosts}\nlinks: [{{hosts: [a, b]}}]").nodes()["b"])
    assert (need.peer, need.connection.port) == ("a", ANY_PORT)
    rules = (f"sudo ufw prepend allow from 192.168.{subnet}.11" for subnet in (100, 101))
    assert of_need(need, SILENT, lambda: UFW).fix == f"on a, run `{' && '.join(rules)}`"


@pytest.mark.parametrize(("name", "address"), [("10.0.0.1", "10.0.0.1"), ("127.0.0.1", None)])
def test_only_a_hosts_own_address_is_tried(name, address):
    wiring = Wiring({"lan": Interface(True, 1500, (IPv4Interface("10.0.0.1/24"),))}, [], "", {})
    assert own_address(name, wiring) == address


def test_a_server_never_sees_a_knock():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        assert knock(*address) == OPEN
        server.settimeout(0.3)
        with pytest.raises(TimeoutError):
            server.accept()
    assert knock(*address) == REFUSED


def test_only_chains_that_can_stop_what_comes_in_are_named():
    def chain(name, family="inet", hook="input", policy="accept"):
        return {"chain": {"table": "t"} | locals()}

    entries = [
        chain("strict", policy="drop"),
        chain("filled"),
        {"rule": {"family": "inet", "table": "t", "chain": "filled"}},
        chain("empty"),
        chain("docker", hook="forward", policy="drop"),
        chain("six", "ip6", policy="drop"),
    ]
    listing = f"# Warning: managed by iptables-nft\n{json.dumps({'nftables': entries})}"
    assert input_chains(listing) == ["inet t strict", "inet t filled"]
