import re
from dataclasses import replace
from ipaddress import IPv4Interface, IPv4Network

import pytest

from sparkform.resources.machine.links.desired import netplan_text
from sparkform.resources.machine.links.facts import PORTS, Interface, Wiring
from sparkform.resources.machine.links.plan import discovery, plan, setting
from sparkform.spec.problems import Invalid

PAIR = "hosts: {a: , b: }\nlinks: [{hosts: [a, b]}]"
FIRST, SECOND = PORTS[0]


def cabled(*ports):
    return Wiring({name: Interface(True, 1500) for p in ports for name in PORTS[p]}, [], "", {})


def converged(node, **drift):
    pairs = zip(PORTS[0], node.addresses(0), strict=True)
    interfaces = {name: Interface(True, node.mtu(0), (address,)) for name, address in pairs}
    interfaces[SECOND] = replace(interfaces[SECOND], **drift)
    return Wiring(interfaces, [], netplan_text(node, {0: 0}), {})


@pytest.mark.parametrize(
    ("drift", "note"),
    [
        ({}, None),
        ({"mtu": 1400}, f"{SECOND} has MTU 1400"),
        ({"addresses": ()}, f"{SECOND} has no address"),
    ],
)
def test_only_an_interface_that_has_drifted_is_set_again(folder, drift, note):
    node = folder.write(PAIR).nodes()["a"]
    made = plan(node, found := converged(node, **drift), node.lock, "ab")
    assert [text.split(",")[0] for text in made.notes] == ([note] if note else [])
    assert bool(made.lines) == bool(note)
    assert setting(node, found, made.ports).activate == ([SECOND] if note else [])


@pytest.mark.parametrize(("ports", "listens_on"), [([0], None), ([0, 1], [FIRST, PORTS[1][0]])])
def test_a_new_link_is_heard_out_if_need_be_and_proved(folder, ports, listens_on):
    node = folder.write(PAIR).nodes()["a"]
    made = plan(node, cabled(*ports), node.lock, "ab")
    assert "192.168.100.10/24" in made.lines[0]
    assert (
        (asked := discovery(node, cabled(*ports), made.ports)) and asked.interfaces
    ) == listens_on
    proofs = setting(node, cabled(*ports), {0: 0}).proofs
    assert [proof.peers for proof in proofs] == [["192.168.100.11"], ["192.168.101.11"]]


def test_a_link_that_left_the_fleet_leaves_the_host(folder):
    found = converged(folder.write(PAIR).nodes()["a"])
    node = folder.host("").nodes()["a"]
    assert plan(node, found, node.lock, "a").lines == ["remove its link's addresses"]
    assert setting(node, found, {}).text == ""


def test_no_carrier_is_refused_unless_the_peer_is_out_of_the_run(folder):
    node = folder.write(PAIR).nodes()["a"]
    assert "a peer is not in this run" in plan(node, cabled(), node.lock, "a").warning
    with pytest.raises(Invalid, match="QSFP cable"):
        plan(node, cabled(), node.lock, "ab")


@pytest.mark.parametrize(
    ("route", "is_refused"), [("192.168.0.0/16", True), ("128.0.0.0/1", False)]
)
def test_a_subnet_that_the_host_already_uses_is_refused(folder, route, is_refused):
    node = folder.write(PAIR).nodes()["a"]
    found = replace(cabled(0), routes=[(IPv4Network(route), "tun0")])
    if is_refused:
        with pytest.raises(Invalid, match="which a has on tun0"):
            plan(node, found, node.lock, "ab")
    else:
        assert plan(node, found, node.lock, "ab").lines


def managed(node, *ports, **found):
    """A host with NetworkManager and these ports cabled, once its link on port 0 is set."""
    bare = replace(cabled(*ports), has_network_manager=True)
    interfaces = bare.interfaces | converged(node).interfaces
    done = replace(bare, interfaces=interfaces, netplan=setting(node, bare, {0: 0}).text)
    return replace(done, **found)


def test_the_file_may_be_worded_in_any_way(folder):
    node = folder.write(PAIR).nodes()["a"]
    text = managed(node, 0).netplan.partition("\n")[2].replace("      dhcp6: false\n", "")
    reworded = re.sub(r"- (\S+)", r'- "\1"', text)
    assert not plan(node, found := managed(node, 0, netplan=reworded), node.lock, "ab").lines
    assert all(map(found.is_own, node.addresses(0)))
    for wrong in (reworded.replace("999", "0"), reworded.replace("9000", "1500"), "[", "network:"):
        assert plan(node, managed(node, 0, netplan=wrong), node.lock, "ab").lines


def test_a_link_that_gains_its_priority_is_not_interrupted(folder):
    node = folder.write(PAIR).nodes()["a"]
    request = setting(node, managed(node, 0, netplan=converged(node).netplan), {0: 0})
    assert "autoconnect-priority" in request.text and request.activate == request.proofs == []


@pytest.mark.parametrize(
    ("spare", "found", "is_quieted"),
    [
        (Interface(True), {}, True),
        (Interface(False), {}, False),
        (Interface(True), {"claims": {PORTS[1][0]: "/etc/netplan/40-cx7.yaml"}}, False),
        (Interface(True, 1500, (IPv4Interface("10.9.0.1/24"),)), {}, False),
    ],
)
def test_dhcp_is_stopped_on_a_cabled_port_that_nothing_uses(folder, spare, found, is_quieted):
    node = folder.write(PAIR).nodes()["a"]
    wiring = managed(node, 0, **found)
    wiring.interfaces |= dict.fromkeys(PORTS[1], spare)
    made = plan(node, wiring, node.lock, "ab")
    assert ("stop DHCP on port 1, which nothing uses" in made.lines) == is_quieted
    assert setting(node, wiring, made.ports).activate == (list(PORTS[1]) if is_quieted else [])


def test_a_quiet_port_stays_so_with_no_carrier_until_its_owner_uses_it(folder):
    node = folder.write(PAIR).nodes()["a"]
    wiring = managed(node, 0, 1, interfaces=converged(node).interfaces)
    assert PORTS[1][0] in wiring.netplan and not plan(node, wiring, node.lock, "ab").lines
    wiring.claims = {PORTS[1][0]: "/etc/netplan/70-own.yaml"}
    assert plan(node, wiring, node.lock, "ab").lines
    assert PORTS[1][0] not in setting(node, wiring, {0: 0}).text
