"""Real nftables. Each cure is run as it is printed."""

import re

from support.crowd import tiny_model
from support.network import admit_only_ssh_and_ping
from support.rig import BABBLE, completes, pid, service

A, B = "spark-a", "spark-b"
WORKER = "sparkform.rpc.chat.50052.service"


def cure(rig, output):
    host, rule = re.search(r"on (spark-\w), run `(.*?)`", output).groups()
    rig.lab.hosts[host].run(rule)


def test_a_firewall_is_found_with_the_rule_that_opens_it(rig):
    chat = service(model=tiny_model(rig, 0), workers=[B], listen="lan", api_key="none", **BABBLE)
    rig.declare(a={"services": {"chat": chat}}, b={}, links=[{"hosts": [A, B]}])
    rig.lab.cable((A, 0), (B, 0))
    a, b = map(rig.host, "ab")
    for host in (a, b):
        admit_only_ssh_and_ping(host)
    output = rig.apply(status=1)
    assert "a connection to 192.168.100.11:50052 gets no answer" in output
    assert not a.run("ls /opt/sparkform/builds", check=False).stdout

    # A port that is rejected looks like one that is closed, until the worker listens on it.
    admit_only_ssh_and_ping(b, "reject")
    output = rig.apply(status=1)
    assert "192.168.100.11:50052 is rejected" in output and "still waiting" not in output

    cure(rig, output)
    assert "but a firewall keeps this machine from it" in rig.apply()
    running = pid(a), pid(b, WORKER)
    admit_only_ssh_and_ping(b)
    assert rig.failing_checks() == {"test_url_is_reached_from_here", "test_group_passes_the_link"}
    problems = rig.report("status", status=1)[A]["problems"]
    assert len(problems) == 2
    for problem in problems:
        cure(rig, problem["cure"])
    assert "No problems" in rig.sparkform("status")
    # The worker takes one client at a time, and no try has got into its queue.
    assert b.run("ss -Hltn sport = :50052").stdout.split()[1] == "0"
    assert completes(a) and (pid(a), pid(b, WORKER)) == running

    # What a jump host can reach says nothing of what this machine should.
    admit_only_ssh_and_ping(a)
    config = rig.folder / "jump_config"
    config.write_text(
        f"Host {a.address}\n  ProxyJump {b.address}\n{rig.lab.ssh_config.read_text()}"
    )
    rig.inventory.write_text(
        rig.inventory.read_text().replace(str(rig.lab.ssh_config), str(config))
    )
    assert "No problems" in rig.sparkform("status")
