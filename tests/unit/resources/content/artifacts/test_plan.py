from ipaddress import IPv4Interface

import pytest

from sparkform.resources.content.artifacts.plan import Artifact, choose_suppliers
from sparkform.resources.machine.links.desired import addresses_of_peer

FLEET = "hosts: {a: , b: , c: }\nlinks: [{hosts: [b, c]}]"


@pytest.mark.parametrize(
    ("having", "lacking", "suppliers"),
    [
        ("abc", "", {}),
        ("", "a", {}),
        ("", "abc", {"b": "a", "c": "a"}),
        ("c", "ab", {"a": "c", "b": "c"}),
        pytest.param("ab", "c", {"c": "b"}, id="a linked peer comes first"),
    ],
)
def test_one_host_fetches_and_the_others_copy(folder, having, lacking, suppliers):
    needs = {h: [Artifact("x", "x", "", h in having, {}, None)] for h in sorted(having + lacking)}
    chosen = choose_suppliers(folder.write(FLEET).load(), needs)
    assert {host: found["x"] for host, found in chosen.items() if found} == suppliers


@pytest.mark.parametrize(
    ("supplier", "theirs", "tried"),
    [
        ("b", "10.0.0.2/24", "192.168.100.10 10.0.0.2"),
        ("a", "10.9.0.2/24 10.0.0.2/24", "10.0.0.2"),
        ("a", "172.17.0.1/16 10.9.0.2/24", "10.9.0.2"),
    ],
)
def test_a_copy_takes_the_link_and_then_a_shared_network(folder, supplier, theirs, tried):
    own = [IPv4Interface("10.0.0.3/24"), IPv4Interface("172.17.0.1/16")]
    node = folder.write(FLEET).nodes()["c"]
    addresses = list(map(IPv4Interface, theirs.split()))
    assert addresses_of_peer(node, own, supplier, addresses) == tried.split()
