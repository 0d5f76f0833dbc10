"""Two emulated arm64 machines, with their own kernel, udev, GRUB, memory and page cache.

The tests share one converged fleet, and each leaves it answering.
"""

import re
import subprocess

import pytest

from support.arm64 import llama_cpp_folder, root_folder
from support.containers import import_image
from support.crowd import changes_nothing, tiny_service
from support.hub import Hub
from support.registry import layer
from support.rig import PORT, Rig, argv_of, completes, pid, post, show, until
from support.virtual_machines import rack_of_two

A, B = "spark-a", "spark-b"
LONE = "sparkform-lone.service"
KEY = "the-laptops-key"
SYSTEM = {"sysctl": {"vm.swappiness": 7}, "kernel_args": ["transparent_hugepage=never"]}
# It serves until a file tells it to take all the memory that it can.
PAGE = b"""#!/bin/busybox sh
busybox httpd -p 8080 -h /app
until busybox rm /app/hungry 2>/dev/null; do busybox sleep 1; done
exec busybox tail /dev/zero
"""
HOG = "import time\nheld = []\nwhile True: held.append(b'x' * 2**23); time.sleep(0.05)"


def declare(rig, **lone):
    services = {
        "chat": tiny_service(rig, 0, workers=[B]),
        "lone": tiny_service(rig, 1, port=PORT + 1, **lone),
    }
    gateway = {"keys": {"laptop": {"env": "KEY"}}}
    page = {"image": "page", "command": "/bin/page", "port": 8080, "memory": "64 MiB"}
    rig.declare(
        a={"services": services, "gateway": gateway, "system": SYSTEM},
        b={"apps": {"page": page}},
        links=[{"hosts": [A, B]}],
    )


def serves(host):
    asked = [{"model": name, "prompt": "a", "max_tokens": 1} for name in ("chat", "lone")]
    return all(post(host, "/v1/completions", body, 4000, KEY)[0] == 200 for body in asked)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    root, build = root_folder(), llama_cpp_folder()
    with rack_of_two(root) as rack, Hub(rack.gateway) as hub:
        rig = Rig(rack, hub, build, tmp_path_factory.mktemp("fleet"))
        rig.env["KEY"] = KEY
        declare(rig)
        files = {"bin/busybox": (root / "usr/bin/busybox").read_bytes(), "bin/page": PAGE}
        import_image(rig, rig.host("b"), layer(files | {"app/index.html": b"hello"}), "page")
        rig.apply()
        yield rig


def test_the_fleet_converges_and_its_settings_hold_after_a_reboot(rig):
    host = rig.host("a")
    assert host.run("uname -m").stdout == "aarch64\n" and serves(host)
    assert changes_nothing(rig.apply())
    assert "system.kernel_args is waiting for a reboot" in rig.sparkform("status", status=1)
    host.reboot()
    until(lambda: serves(host), 900, 10)
    assert host.run("sysctl -n vm.swappiness").stdout == "7\n"
    assert "[never]" in host.run("cat /sys/kernel/mm/transparent_hugepage/enabled").stdout
    rig.sparkform("verify")


def test_rpc_runs_over_roce(rig):
    def counters():
        counted = rig.host("b").run("rdma statistic show link rxe0/1").stdout
        sockets = rig.host("b").run("ss -Htni state established sport = :50052").stdout
        over_tcp = sum(map(int, re.findall(r"bytes_received:(\d+)", sockets)))
        return int(re.search(r"rcvd_pkts (\d+)", counted)[1]), over_tcp

    packets, over_tcp = counters()
    body = {"prompt": "a", "n_predict": 20, "ignore_eos": True}
    assert post(rig.host("a"), "/completion", body, seconds=300)[1]["tokens_predicted"] == 20
    packets_after, over_tcp_after = counters()
    print(f"20 tokens: {packets_after - packets} RoCE packets")
    assert packets_after >= packets + 20 and over_tcp_after == over_tcp


def test_a_shortage_of_memory_ends_the_engines_and_then_its_cause_and_never_ssh(rig):
    host = rig.host("a")
    ssh = "ssh", "-F", rig.lab.ssh_config, host.address, "cat"
    with subprocess.Popen(ssh, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
        assert host.run("python3 -", input=HOG, check=False).returncode
        assert session.communicate(b"still here", 120)[0] == b"still here"
    log = host.run("journalctl -b -u earlyoom").stdout
    ended = re.findall(r'to process \d+ uid \d+ "([^"]+)"', log)
    print(ended)
    assert ended[0] == "llama-server" and ended[-1] == "python3"
    assert set(ended) == {"llama-server", "python3"}
    assert "Out of memory" not in host.run("dmesg").stdout
    until(lambda: serves(host), 900, 10)


def test_an_app_that_passes_its_memory_is_ended_alone(rig):
    host, worker = rig.host("b"), "sparkform.rpc.chat.50052.service"
    before = pid(host, worker)
    host.run("docker exec sparkform-page busybox touch /app/hungry")
    until(lambda: show(host, "NRestarts", "sparkform-page.service") != "0", 300, 5)
    assert "page took more than its `memory` of 64 MiB" in rig.sparkform("status", status=1)
    assert pid(host, worker) == before


def test_a_power_cut_in_a_switch_leaves_the_version_that_answered(rig):
    host = rig.host("a")
    healthy = argv_of(host, LONE)
    declare(rig, context=256)
    controller = rig.start("sparkform", "apply", "-y")
    host.run(f"until systemctl show -p SubState {LONE} | grep -q start-post; do sleep 0.5; done")
    host.power_off()
    controller.kill()
    host.power_on()
    until(lambda: completes(host, port=PORT + 1) and serves(host), 900, 10)
    assert argv_of(host, LONE) == healthy
    rig.apply()
    assert argv_of(host, LONE) != healthy and serves(host)
