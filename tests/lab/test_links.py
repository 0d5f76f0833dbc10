import pytest
import yaml

from support import network
from support.rig import until

A, B, C = "spark-a", "spark-b", "spark-c"
PORT_0, PORT_1 = ("enp1s0f0np0", "enP2p1s0f0np0"), ("enp1s0f1np1", "enP2p1s0f1np1")
OWN_FILE = "/etc/netplan/60-sparkform.yaml"


def addresses(host, port):
    return [host.run(f"ip -4 -br address show {name}").stdout.split()[2:] for name in port]


def configure_by_hand(host, port, last):
    ethernets = {
        name: {"addresses": [f"192.168.{177 + twin}.{last}/24"]} for twin, name in enumerate(port)
    }
    text = yaml.safe_dump({"network": {"version": 2, "ethernets": ethernets}})
    host.put("/etc/netplan/40-cx7.yaml", text, 0o600)
    host.run("netplan generate; nmcli connection reload")
    host.run("; ".join(f"nmcli connection up netplan-{name}" for name in port))


def test_a_pair_on_different_ports_grows_into_a_switch_and_is_removed(rig):
    rig.declare(a={}, b={}, links=[{"hosts": [A, B]}])
    a, b, c = map(rig.host, "abc")

    rig.lab.cable((A, 0), (B, 1), (C, 0))
    management = a.run("ip address show enP7s7").stdout
    rig.apply()
    assert addresses(a, PORT_0) == [["192.168.100.10/24"], ["192.168.101.10/24"]]
    assert addresses(b, PORT_1) == [["192.168.100.11/24"], ["192.168.101.11/24"]]
    assert a.run("ip address show enP7s7").stdout == management
    a.run("ping -c1 -M do -s 8972 192.168.101.11")

    rig.declare(c={}, a={}, b={}, links=[{"hosts": [C, A, B]}])
    output = rig.apply()
    assert "[spark-a] link" not in output and "[spark-b] link" not in output
    assert addresses(c, PORT_0) == [["192.168.100.12/24"], ["192.168.101.12/24"]]
    b.reboot()
    until(lambda: all(addresses(b, PORT_1)))
    rig.sparkform("verify")

    b.run(f"ip link set {PORT_1[0]} mtu 1500")
    assert rig.failing_checks() == {"test_link_reaches_each_peer"}
    rig.apply()
    a.run("ping -c1 -M do -s 8972 192.168.100.11")

    rig.declare(a={}, b={})
    rig.apply()
    assert addresses(a, PORT_0) == [[], []] and not a.run(f"ls {OWN_FILE}", check=False).stdout


@pytest.mark.long
def test_a_ring_finds_which_cable_leads_where(rig):
    rig.declare(a={}, b={}, c={}, links=[{"hosts": pair} for pair in ([A, B], [A, C], [B, C])])
    rig.lab.cable((A, 1), (B, 0))
    rig.lab.cable((B, 1), (C, 1))
    rig.lab.cable((C, 0), (A, 0))
    rig.apply()
    assert addresses(rig.host("a"), PORT_1)[0] == ["192.168.100.10/24"]
    assert addresses(rig.host("a"), PORT_0)[0] == ["192.168.102.10/24"]
    rig.sparkform("plan")

    rig.host("b").wipe()
    rig.apply("--limit", B)
    rig.sparkform("verify")


def test_a_working_set_up_is_adopted_and_a_conflict_is_named(rig):
    rig.declare(a={}, b={}, links=[{"hosts": [A, B]}])
    rig.lab.cable((A, 0), (B, 1))
    a, b = map(rig.host, "ab")
    configure_by_hand(a, PORT_0, 11)
    configure_by_hand(b, PORT_1, 12)
    assert "adopt 192.168.177.11/24, 192.168.178.11/24 from /etc/netplan/40-cx7.yaml" in rig.apply()
    assert addresses(a, PORT_0) == [["192.168.177.11/24"], ["192.168.178.11/24"]]
    assert not a.run(f"ls {OWN_FILE}", check=False).stdout
    rig.sparkform("plan", "--locked")

    b.wipe()
    rig.apply()
    assert addresses(b, PORT_1) == [["192.168.177.12/24"], ["192.168.178.12/24"]]

    rig.declare(a={}, b={}, links=[{"hosts": [A, B], "subnets": ["10.77.0.0/24", "10.77.1.0/24"]}])
    assert "40-cx7.yaml already claims port 0" in rig.sparkform("plan", status=1)


def test_a_link_that_fails_its_ping_is_undone(rig):
    rig.declare(a={}, b={}, links=[{"hosts": [A, B]}])
    a, b, _ = map(rig.host, "abc")
    rig.lab.cable((A, 0), (C, 0))
    rig.lab.cable((B, 0), (C, 1))
    assert "the change was undone" in rig.apply(status=1)
    for host in (a, b):
        assert addresses(host, PORT_0) == [[], []]
        assert not host.run(f"ls {OWN_FILE}", check=False).stdout


def test_saved_profiles_give_way_and_a_file_that_netplan_rejects_is_named(rig):
    rig.declare(a={}, b={}, links=[{"hosts": [A, B], "ports": {A: 0, B: 0}}])
    a, b = map(rig.host, "ab")
    for port in (0, 1):
        rig.lab.cable((A, port), (B, port))
    network.save_profiles(a, PORT_0, network.PREFERRED)
    network.save_profiles(a, PORT_1)
    wifi = "network: {wifis: {NM-1: {access-points: {home: {password: hunter22, band: 9GHz}}}}}"
    b.put(bad := "/etc/netplan/90-NM-1.yaml", wifi, 0o600)
    refusal = rig.sparkform("plan", status=1)
    assert f"sudo mv {bad} " in refusal and "hunter22" not in refusal

    b.run(f"mv {bad} /root")
    rig.apply()
    a.reboot()
    until(lambda: all(network.active_profile(a, n) == f"netplan-{n}" for n in PORT_0 + PORT_1))
    until(lambda: addresses(a, PORT_0) == [["192.168.100.10/24"], ["192.168.101.10/24"]])
    network.delete_profile(a, PORT_0[0])
    assert "sparkform" not in a.run(f"cat {OWN_FILE}").stdout
    rig.sparkform("plan")

    b.put(bad, wifi, 0o600)
    rig.sparkform("destroy", "-y")
    assert addresses(b, PORT_0) == [[], []] and "netplan-" not in b.run("nmcli connection").stdout
    until(lambda: network.active_profile(a, PORT_1[0]).startswith("Wired connection"))
