"""Each link carries full-size packets."""

from testinfra.host import Host

from sparkform.fleet.node import Node
from sparkform.resources.machine.links.facts import Wiring
from sparkform.resources.machine.links.host.netplan import IP_AND_ICMP_HEADERS


def test_link_reaches_each_peer(host: Host, wiring: Wiring, node: Node, link: int) -> None:
    peers = [node.peer(name) for name in node.fleet.links[link].hosts if name != node.name]
    for twin, address in enumerate(node.addresses(link)):
        holders = [found for found in wiring.interfaces.values() if address in found.addresses]
        assert holders, f"no interface has {address}"
        for peer in peers:
            size = str(holders[0].mtu - IP_AND_ICMP_HEADERS)
            target = str(peer.addresses(link)[twin].ip)
            ping = host.run("ping -c 1 -W 3 -M do -s %s %s", size, target)
            assert ping.rc == 0, f"{holders[0].mtu} bytes do not reach {peer.name} at {target}"
