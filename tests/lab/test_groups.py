import re

import pytest

from support.rig import CHAT, PORT, answers, argv_of, pid, send, service, show, until

A, B, C = "spark-a", "spark-b", "spark-c"
WORKER = "sparkform.rpc.chat.50052.service"


def declare_pair(rig, beside=None, **keys):
    services = {"chat": service(workers=[B], **keys)} | (beside or {})
    rig.declare(a={"services": services}, b={}, links=[{"hosts": [A, B]}])


@pytest.fixture
def pair(rig):
    declare_pair(rig)
    rig.lab.cable((A, 0), (B, 1))
    rig.apply()
    return rig.host("a"), rig.host("b")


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

    rig.declare(
        a={"services": {"chat": service(args=["--temp", "hot"])}},
        b={},
        c={},
        links=[{"hosts": [A, B, C]}],
    )
    assert "stays until its head has switched" in rig.apply(status=1)
    assert answers(a) and "--rpc" in argv_of(a)
    rig.declare(a={"services": {"chat": service()}}, b={}, c={}, links=[{"hosts": [A, B, C]}])
    rig.apply()
    assert answers(a) and show(b, "LoadState", WORKER) == "not-found"
    until(lambda: "sparkform" not in a.run("nft list tables").stdout, 30)


def test_a_group_recovers_from_boots_in_either_order_and_from_a_killed_worker(rig):
    declare_pair(rig, beside={"zeta": service(port=PORT + 1)})
    rig.lab.cable((A, 0), (B, 1))
    rig.apply()
    head, worker = map(rig.host, "ab")
    head.power_off()
    worker.power_off()
    head.power_on()
    until(lambda: answers(head, port=PORT + 1))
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


def test_a_group_changes_and_rolls_back_as_one(rig, pair):
    head, worker = pair
    healthy, first = argv_of(head), (pid(head), pid(worker, WORKER))
    mark = {"env": {"GGML_MARK": "new"}}

    def is_marked():
        return "GGML_MARK" in worker.run(f"cat /proc/{pid(worker, WORKER)}/environ").stdout

    declare_pair(rig, **mark)
    assert "outside --limit" in rig.apply("--limit", B, status=1)
    assert (pid(head), pid(worker, WORKER)) == first

    declare_pair(rig, args=["--temp", "hot"], **mark)
    assert "the rest of its group did not switch" in rig.apply(status=1)
    assert argv_of(head) == healthy and not is_marked() and answers(head)

    declare_pair(rig, **mark)
    controller = rig.start("pyinfra", "-v", "-y", "inventory.py", "deploy.py")
    until(lambda: "Start their heads" in rig.output(), pause=0.02)
    controller.kill()
    for host in pair:
        until(
            lambda host=host: show(host, "ActiveState", "sparkform.job.switch") == "inactive", 120
        )
    until(lambda: answers(head), 120)
    assert not is_marked() and "GGML_MARK" not in head.run(f"systemctl cat {CHAT}").stdout

    rig.apply()
    assert is_marked() and answers(head)
