"""A container's key, its boot with no network, and its hold on the GPU."""

import json

from sparkform.agent.network import request
from support.containers import GPU_HOST, contained, import_image, server_layer, vllm_layer
from support.hub import Hub
from support.nvidia import enable_cdi, make_spark
from support.rig import CHAT, MODEL, PORT, answers, show, until

KEY = "planted-1"
VLLM = {"engine": "vllm", "image": "mine", "model": MODEL, "memory": "300 MiB"}
FETCH = """#!/bin/python3
import os, sys, urllib.request
sys.tracebacklimit = 0
open(os.environ["WORKSPACE_DIR"] + "/patch", "wb").write(urllib.request.urlopen({!r}).read())
"""
# As NVIDIA's hook does, in a container whose own libcuda is newer than the driver.
HOOK = """#!/bin/sh
mkdir -p /etc/ld.so.conf.d
for name in 00-compat-1 own; do echo /compat >/etc/ld.so.conf.d/$name.conf; done
"""


def test_a_key_guards_every_route_of_vllm(rig, llama_cpp_build):
    host, rig.env["KEY"] = rig.host("a"), KEY
    import_image(rig, host, vllm_layer(llama_cpp_build), "mine")
    keyed = VLLM | {"listen": "lan", "api_key": {"env": "KEY"}}
    rig.serve(chat=keyed)
    rig.apply()
    ask = PORT, "/invocations", {"prompt": "a", "max_tokens": 1}
    assert [request(*ask, key, 60, host.address)[0] for key in (None, KEY)] == [401, 200]
    assert "skip" not in rig.sparkform("verify").lower()

    bare = {"command": "vllm serve {model} --host {host} --port {port}", "engine": "container"}
    rig.serve(chat=keyed | bare | {"env": {"VLLM_API_KEY": {"env": "KEY"}}})
    assert "asks for no API key on /invocations" in rig.apply(status=1)
    assert answers(host, key=KEY)

    unguard = r"s/--middleware/--other/; s/--key-file \S*//; s/--task chat/--task rank/"
    host.run(f"sed -i '{unguard}' /etc/systemd/system/{CHAT}")
    host.run(f"systemctl daemon-reload; systemctl restart {CHAT}")
    until(lambda: answers(host, key=KEY))
    failing = rig.failing_checks()
    assert "test_key_guards_every_route" in failing and "test_key_is_enforced" not in failing


def test_a_mod_downloads_once_and_a_boot_needs_no_network(rig, llama_cpp_build):
    host = rig.host("a")
    import_image(rig, host, vllm_layer(llama_cpp_build), "mine")
    (mod := rig.folder / "mods/fetch").mkdir(parents=True)
    rig.serve(chat=VLLM | {"mods": ["mods/fetch"]})
    with Hub(rig.lab.gateway) as site:
        site.publish("lab/patches", {"fix": b"fetched"})
        (mod / "run.sh").write_text(FETCH.format(f"{site.url}/lab/patches/resolve/main/fix"))
        assert "put the mod fetch into the image of chat" in rig.apply()
    host.reboot()
    until(lambda: show(host, "ActiveState") == "active")
    assert answers(host)
    assert host.run("cat /proc/$(pgrep -x llama-server)/cwd/patch").stdout == "fetched"
    rig.sparkform("plan")

    running = host.run("docker ps --all --quiet").stdout
    (mod / "run.sh").write_text(f"{(mod / 'run.sh').read_text()}# Changed.\n")
    assert "a mod could not reach a server" in rig.apply(status=1)
    assert host.run("docker ps --all --quiet").stdout == running and answers(host)
    rig.sparkform("destroy", "-y")
    assert host.run("docker image ls --all --format '{{.Repository}}'").stdout == "mine\n"


def test_the_gpu_comes_by_cdi_and_verify_finds_its_loss(rig, llama_cpp_build):
    host = rig.host("a")
    make_spark(host)
    enable_cdi(host)
    import_image(rig, host, server_layer(llama_cpp_build), "mine")
    (mod := rig.folder / "mods/hook").mkdir(parents=True)
    (mod / "run.sh").write_text(HOOK)
    chat = contained("mine") | {"mods": ["mods/hook"]}
    rig.declare(a=GPU_HOST | {"services": {"chat": chat}})
    rig.apply()
    (container,) = json.loads(host.run("docker inspect sparkform-chat").stdout)
    (asked,) = container["HostConfig"]["DeviceRequests"]
    assert (asked["Driver"], asked["DeviceIDs"]) == ("cdi", ["nvidia.com/gpu=all"])
    kept = host.run(f"ls /proc/{container['State']['Pid']}/root/etc/ld.so.conf.d").stdout
    assert kept == "own.conf\n"
    host.run("pgrep -x llama-server | sed 's/$/, llama-server, 300/' >/run/gpu-processes")
    assert "skip" not in rig.sparkform("verify").lower()
    host.run(f"rm /proc/{container['State']['Pid']}/root/dev/nvidiactl")
    assert rig.failing_checks() == {"test_container_opens_the_gpu"}
