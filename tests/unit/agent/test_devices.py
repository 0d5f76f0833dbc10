import json
from ipaddress import ip_interface
from subprocess import CompletedProcess

from sparkform.agent import network
from sparkform.agent.network import Address, Device


def test_ip_address_is_read_with_the_flags_that_it_gives_only_when_set(monkeypatch):
    addresses = [
        {"local": "192.0.2.7", "prefixlen": 24, "scope": "global", "dynamic": True},
        {"local": "fe80::1", "prefixlen": 64, "scope": "link", "tentative": True},
    ]
    listing = [
        {"ifname": "eth0", "flags": ["UP", "LOWER_UP"], "mtu": 1500, "addr_info": addresses},
        {"ifname": "eth1", "flags": ["NO-CARRIER", "UP"], "mtu": 9000, "addr_info": []},
    ]
    monkeypatch.setattr(network, "run", lambda *a: CompletedProcess(a, 0, json.dumps(listing)))
    leased = Address(ip_interface("192.0.2.7/24"), is_leased=True)
    tentative = Address(ip_interface("fe80::1/64"), is_global=False, is_tentative=True)
    assert network.devices() == [
        Device("eth0", [leased, tentative], has_carrier=True, mtu=1500),
        Device("eth1", [], has_carrier=False, mtu=9000),
    ]
