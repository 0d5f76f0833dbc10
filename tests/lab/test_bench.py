import json
import os
import signal

import pytest

from support.gguf_models import TINY, write_shards
from support.rig import BABBLE, CHAT, PORT, pid, post, service, show, until

A, B = "spark-a", "spark-b"
KEY = "bench-key-7f3a"
NEAR, FAR = "enp1s0f0np0", "enP2p1s0f0np0"


def tiny(rig, model=TINY, shards=1, **keys):
    """Small enough that a sweep of 2048 tokens takes seconds."""
    first = write_shards(rig.folder / f"{model.architecture}-Q8_0.gguf", model, shards)[0]
    return service(model={"file": str(first)}, **BABBLE, **keys)


def bench(rig, *flags, status=0):
    output = rig.sparkform("bench", "--json", *flags, status=status)
    assert KEY not in output
    return json.loads(output[output.index('{\n  "hosts"') :])["hosts"]


def report_speed(host, interface, megabits):
    host.put(f"/run/speed-{interface}", f"{megabits}\n")
    host.run(f"mount --bind /run/speed-{interface} /sys/class/net/{interface}/speed")


def is_sweeping(host):
    return (
        host.run("grep -qsa 'jsonl.--progres[s]' /proc/[0-9]*/cmdline", check=False).returncode == 0
    )


@pytest.mark.real_model
def test_services_and_links_are_measured_and_faults_flagged(rig):
    chat = tiny(rig, api_key={"env": "KEY"})
    embed = service(task="embed", port=PORT + 1, context=128)
    services = {"chat": chat, "embed": embed}
    rig.declare(a={"services": services}, b={}, links=[{"hosts": [A, B]}])
    rig.lab.cable((A, 0), (B, 1))
    rig.apply(KEY=KEY)
    a, b = map(rig.host, "ab")
    for interface in ("enp1s0f1np1", "enP2p1s0f1np1"):
        report_speed(b, interface, 100)
    # Both report 200 times less than a Spark's. One of them carries as much less, too.
    for interface in (NEAR, FAR):
        report_speed(a, interface, 1000)
    a.run(f"tc qdisc add dev {NEAR} root tbf rate 65mbit burst 128kb latency 20ms")
    a.put("/usr/bin/nvidia-smi", "#!/bin/sh\necho '96, 702, 0x0000000000000000'\n", 0o755)

    hosts = bench(rig, "-vvv", status=1)
    found = {(r["subject"], r["test"]): r for r in hosts[A]["results"]}
    assert 200 < found["chat", "prompt"]["tokens"] < 300
    assert found["chat", "generation"]["tokens"] == 128 and found["chat", "generation"]["ceiling"]
    assert found["embed", "prompt"]["value"] > 0 and ("embed", "generation") not in found
    assert found[f"link to {B}", NEAR]["value"] == pytest.approx(0.065, rel=0.3)
    clock, link = hosts[A]["warnings"]
    assert "702 MHz" in clock and "unplug" in clock
    assert link.startswith(NEAR) and "reports 1 Gb/s and carries 0.1" in link
    assert len(hosts[B]["results"]) == 2 and not hosts[B]["warnings"]
    assert not any(host.run("ss -Hltn src 192.168.0.0/16").stdout for host in (a, b))

    a.run("rm /usr/bin/nvidia-smi; systemctl stop sparkform-embed")
    a.run("""sed -i 's/"value": /&999/g; s/"kernel": "[^"]*/"kernel": "6.0/g' \
        /var/lib/sparkform/state/bench.json""")
    output = rig.sparkform("bench", "--markdown", "--limit", A, status=1)
    assert "| spark-a | chat | generation of 128 |" in output
    assert "chat is slower than on 20" in output and "since then: kernel 6.0 -> " in output
    assert "embed was not measured: it is not running" in output and "no peer" in output


@pytest.mark.long
def test_a_sweep_uses_the_workers_and_the_host_restores_the_service(rig):
    # It kills the command's process group.
    rig.forks = None
    model = TINY.but({"context_length": 4096})
    rig.declare(
        a={"services": {"chat": tiny(rig, model, shards=2, workers=[B], split={A: 1, B: 4})}},
        b={},
        links=[{"hosts": [A, B]}],
    )
    rig.lab.cable((A, 0), (B, 0))
    rig.apply()
    a, b = map(rig.host, "ab")
    sent, before = "cat /sys/class/net/enp1s0f0np0/statistics/tx_bytes", pid(a)
    assert "add -y" in rig.sparkform("bench", "--llama-bench=chat", status=2)
    assert pid(a) == before

    replies = int(b.run(sent).stdout)
    found = bench(rig, "-y", "--llama-bench=chat", "--depths=0,64,32k")[A]
    tests = [(r["depth"], r["tokens"]) for r in found["results"] if r["value"] > 0]
    assert tests == [(0, 2048), (0, 32), (64, 2048), (64, 32)]
    assert found["notes"] == ["depth 32768 is left out: the model was trained for 4096 tokens"]
    assert int(b.run(sent).stdout) - replies > 500_000
    assert show(a, "ActiveState") == "active" and pid(a) != before

    endless = "bench", "-y", "--llama-bench=chat", f"--depths={','.join(map(str, range(500)))}"
    for kill in ("systemctl kill --signal=KILL sparkform.job.switch", None):
        child = rig.start("sparkform", *endless)
        until(lambda: is_sweeping(a))
        assert show(a, "ActiveState") == "inactive"
        a.run(kill) if kill else os.killpg(child.pid, signal.SIGKILL)
        assert child.wait(60) != 0
        until(lambda: show(a, "ActiveState", CHAT) == "active")
        assert not is_sweeping(a)
    assert post(a, "/v1/completions", {"prompt": "a", "max_tokens": 1})[0] == 200
