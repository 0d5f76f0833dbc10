from ipaddress import IPv4Interface

import pytest

from sparkform.resources.machine.links.adoption import adopt
from sparkform.resources.machine.links.desired import is_adopted, known_ports
from sparkform.resources.machine.links.facts import PORTS, Interface, Wiring
from sparkform.spec.problems import Invalid

PAIR = "hosts: {a: , b: }\nlinks: [{hosts: [a, b]}]"
FILE = "/etc/netplan/40-cx7.yaml"


def wiring(cabled, *addresses, claimed=True):
    """`addresses` go to the twins of the first cabled port."""
    interfaces = {name: Interface(port in cabled, 1500) for port in (0, 1) for name in PORTS[port]}
    names = PORTS[cabled[0]] if cabled else ()
    for name, address in zip(names, addresses, strict=False):
        interfaces[name] = Interface(True, 1500, (IPv4Interface(address),))
    return Wiring(interfaces, [], "", dict.fromkeys(names if addresses and claimed else (), FILE))


@pytest.mark.parametrize(("cabled", "port"), [([0], 0), ([1], 1), ([0, 1], None)])
def test_the_cabled_port_is_found(folder, cabled, port):
    assert known_ports(folder.write(PAIR).nodes()["a"], wiring(cabled)) == {0: port}


def test_a_missing_device_suggests_the_cable_and_is_no_error_without_a_link(folder):
    bare = Wiring({}, [], "", {})
    with pytest.raises(Invalid, match=r"no ConnectX-7 device.*QSFP cable"):
        known_ports(folder.write(PAIR).nodes()["a"], bare)
    assert known_ports(folder.write("hosts: {a: }").nodes()["a"], bare) == {}


@pytest.mark.parametrize(
    ("a", "b", "adopted"),
    [
        (
            ["10.1.0.1/24", "10.2.0.1/24"],
            ["10.1.0.2/24", "10.2.0.2/24"],
            ["10.1.0.2/24", "10.2.0.2/24"],
        ),
        (["10.1.0.1/24"], ["10.1.0.2/24"], ["10.1.0.2/24"]),
        (["10.1.0.10/24", "10.2.0.10/24"], [], ["10.1.0.11/24", "10.2.0.11/24"]),
    ],
)
def test_working_addresses_are_adopted(folder, a, b, adopted):
    node = folder.write(PAIR).nodes()["b"]
    lock = adopt(node.fleet, node.lock, {"a": wiring([0], *a), "b": wiring([1], *b)})
    assert list(map(str, lock.links[0].addresses["b"])) == adopted
    assert lock.links[0].mtu == 1500


@pytest.mark.parametrize(
    ("found", "named"),
    [
        (wiring([0], "10.1.0.1/24", "10.1.0.3/24"), f"{FILE} already claims port 0"),
        (wiring([0], "10.1.0.1/24", claimed=False), "outside netplan"),
    ],
)
def test_what_cannot_be_adopted_is_named_and_never_added_to(folder, found, named):
    node = folder.write(PAIR).nodes()["a"]
    assert adopt(node.fleet, node.lock, {"a": found, "b": wiring([0])}) == node.lock
    with pytest.raises(Invalid, match=named):
        is_adopted(node, found, 0, 0)
