import re

import pytest

from support.crowd import tiny_service
from support.rig import PORT, answers, argv_of, completes, pid, send, service, show, until

A, B, C = "spark-a", "spark-b", "spark-c"
WORKER = "sparkform.rpc.chat.50052.service"
# Only a real model has tensors that are large enough for a worker to cache.
pytestmark = pytest.mark.real_model


def declare_pair(rig, beside=None, **keys):
    services = {"chat": service(workers=[B], **keys)} | (beside or {})
    rig.declare(a={"services": services}, b={}, links=[{"hosts": [A, B]}])


def received_by(worker):
    sockets = worker.run("ss -Htni state established sport = :50052").stdout
    return sum(map(int, re.findall(r"bytes_received:(\d+)", sockets)))


def recovers(head, after, seconds=180):
    """Left alone: no request of the test's may be what shows the fault."""
    until(lambda: pid(head) not in (0, after) and show(head, "ActiveState") == "active", seconds, 1)
    return answers(head)


def can_connect(host, address, user="root"):
    knock = f"setpriv --reuid {user} timeout 2 bash -c '</dev/tcp/{address}/50052'"
    return host.run(knock, check=False).returncode == 0


def test_two_workers_hold_layers_and_admit_only_their_head(rig):
    chat = service(workers=[B, C], split={A: 1, B: 1, C: 1})
    rig.declare(a={"services": {"chat": chat}}, b={}, c={}, links=[{"hosts": [A, B, C]}])
    rig.lab.cable((A, 0), (B, 0), (C, 1))
    rig.apply()
    a, b, c = map(rig.host, "abc")
    assert answers(a)
    assert received_by(b) > 30 * 2**20 and received_by(c) > 30 * 2**20
    assert argv_of(b, WORKER)[0].startswith(argv_of(a)[0].rpartition("/")[0])
    assert c.run("ls /var/lib/sparkform/cache/*/rpc").stdout, "the tensor cache is on"
    assert not b.run("ls /var/lib/sparkform/models", check=False).stdout
    assert b.run(f"cat /proc/{pid(b, WORKER)}/oom_score_adj").stdout == "1000\n"

    c.run("ping -c1 192.168.100.11")
    assert not can_connect(c, "192.168.100.11") and not can_connect(a, b.address)
    assert not can_connect(a, "192.168.100.11", "nobody")
    a.run("nft flush ruleset")
    until(lambda: "sparkform-workers" in a.run("nft list tables").stdout, 30)
    assert not can_connect(a, "192.168.100.11", "nobody") and can_connect(a, "192.168.100.11")
    rig.sparkform("verify")


def test_a_group_recovers_from_boots_in_either_order_and_from_a_killed_worker(rig):
    declare_pair(rig, beside={"zeta": tiny_service(rig, port=PORT + 1)})
    rig.lab.cable((A, 0), (B, 1))
    rig.apply()
    head, worker = map(rig.host, "ab")
    head.power_off()
    worker.power_off()
    head.power_on()
    until(lambda: completes(head, port=PORT + 1))
    assert (show(head, "SubState"), show(head, "NRestarts")) == ("start-pre", "0")
    worker.power_on()
    assert recovers(head, 0)

    # The worker is left holding a connection to a head that no longer exists.
    head.power_off()
    head.power_on()
    assert recovers(head, 0) and show(head, "NRestarts") == "0"

    before = pid(head)
    # As if it had died while it wrote its last tensor.
    worker.run("truncate -s 4096 $(ls -t /var/lib/sparkform/cache/*/rpc/* | head -1)")
    send(worker, "KILL", WORKER)
    assert recovers(head, before)
