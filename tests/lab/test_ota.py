"""Real apt, real reboots."""

import json
import shutil
import threading
import urllib.request
from contextlib import contextmanager, suppress
from http.client import HTTPException

import pytest

from sparkform.lab import OWNER_PASSWORD
from support import updates
from support.rig import PORT, ROOT, answers, pid, service, show, until
from support.updates import NEW_DRIVER, NEW_KERNEL, OLD_DRIVER, boot_id, version_of

A, B = "spark-a", "spark-b"


def sparks(rig, letters, llama_cpp):
    chat = service(listen="lan", api_key="none")
    keys = {"accelerator": "cuda", "llama_cpp": llama_cpp, "services": {"chat": chat}}
    rig.declare(**dict.fromkeys(letters, keys))
    hosts = [rig.host(letter) for letter in letters]
    for host in hosts:
        updates.make_updatable_spark(host)
    rig.apply()
    return hosts


def gives_a_token(host):
    body = json.dumps({"prompt": "Hi", "n_predict": 1}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError, HTTPException):
        return opener.open(f"http://{host.address}:{PORT}/completion", body, 20).status == 200
    return False


@contextmanager
def watching(hosts):
    """Notes, every second, whether a replica answers."""
    seen, done = [], threading.Event()

    def watch():
        while not done.wait(1):
            seen.append(any(map(gives_a_token, hosts)))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        done.set()
        watcher.join()


def is_upgrading(host):
    return host.run("test -e /run/upgrading", check=False).returncode == 0


@pytest.mark.long
def test_three_hosts_update_in_turn_through_a_lost_connection_and_a_killed_controller(
    rig, llama_cpp_build
):
    hosts = a, b, c = sparks(
        rig, "abc", updates.quick_source(llama_cpp_build, rig.folder / "source")
    )
    boots = list(map(boot_id, hosts))
    for host in hosts:
        updates.offer_driver(host, NEW_DRIVER)
        updates.offer_cuda(host, "13.1")
        updates.offer_kernel(host, NEW_KERNEL)
    updates.offer_firmware(a)
    lists = a.run("ls -lR /var/lib/apt").stdout
    listing = rig.sparkform("ota", "--dry")
    assert listing.count(f"upgrade nvidia-driver {OLD_DRIVER} -> {NEW_DRIVER}") == 3
    assert listing.count("flash Embedded Controller 2.4 -> 2.5") == 1
    assert (a.run("ls -lR /var/lib/apt").stdout, version_of(a, "cuda-toolkit")) == (lists, "13.0")

    for host in (a, b):
        host.run("touch /run/hold-upgrade")
    with watching(hosts) as seen:
        controller = rig.start("sparkform", "ota", "-y")
        until(lambda: is_upgrading(a))
        assert show(a, "ActiveState") == "inactive"
        a.run("pkill -KILL -f '^sshd-session: nvidia'")
        until(lambda: "connecting again" in rig.output())
        a.run("rm /run/hold-upgrade")
        until(lambda: is_upgrading(b) or controller.poll(), 900)
        controller.terminate()
        assert controller.wait(30) == 1, rig.output()
        print(rig.output())
        assert f"driver {OLD_DRIVER} -> {NEW_DRIVER}, CUDA 13.0.88 -> 13.1.88" in rig.output()
        a.run("test -e /var/lib/rebooted-again && ! test -e /var/lib/firmware-pending")
        canary = boot_id(a), pid(a)
        assert (version_of(c, "nvidia-driver"), boot_id(c)) == (OLD_DRIVER, boots[2])

        controller = rig.start("sparkform", "ota", "-y")
        until(lambda: "joining the work" in rig.output() or controller.poll())
        b.run("rm /run/hold-upgrade")
        assert controller.wait(600) == 0, rig.output()
    assert len(seen) > 10 and all(seen)
    assert (boot_id(a), pid(a)) == canary
    for host, old_boot in zip(hosts, boots, strict=True):
        assert version_of(host, "nvidia-driver") == NEW_DRIVER and boot_id(host) != old_boot
        assert answers(host)
    assert c.run("test -e /run/cmake-options", check=False).returncode, "it copies a peer's build"
    assert rig.sparkform("ota", "--dry").count("up to date") == 3


def test_real_apt_lists_an_update_fails_in_a_package_and_finishes_it_later(rig):
    rig.declare(a={"accelerator": "cuda"})
    updates.make_updatable_spark(host := rig.host("a"))
    updates.offer(host, "nvidia-driver", "580.175", {"DEBIAN/postinst": "#!/bin/sh\nexit 1\n"})
    boot, output = boot_id(host), rig.sparkform("ota", "-y", status=1)
    assert f"upgrade nvidia-driver {OLD_DRIVER} -> 580.175" in output
    assert "`apt dist-upgrade` failed" in output and boot_id(host) == boot

    updates.offer_driver(host, "580.178.04")
    rig.sparkform("ota", "-y")
    assert version_of(host, "nvidia-driver") == "580.178.04" and boot_id(host) != boot


@pytest.mark.long
def test_the_runbook_takes_a_serving_group_as_one(rig):
    ssh = {"config": str(rig.lab.ssh_config), "user": "owner", "sudo_password": {"env": "SUDO"}}
    rig.env["SUDO"] = OWNER_PASSWORD
    head = {"services": {"chat": service(workers=[B])}}
    rig.declare(a=head, b={"ssh": ssh}, links=[{"hosts": [A, B]}])
    rig.lab.cable((A, 0), (B, 0))
    a, b = map(rig.host, "ab")
    updates.offer_cuda(b, "13.0")
    b.run("dpkg --install /srv/updates/*.deb")
    rig.apply()
    updates.offer_cuda(b, "13.1")
    boots, first = (boot_id(a), boot_id(b)), pid(a)
    assert "serves together with spark-a" in rig.sparkform("ota", "-y", "--limit", B, status=1)
    assert (version_of(b, "cuda-toolkit"), pid(a)) == ("13.0", first)

    shutil.copy(ROOT / "deploys/ota.py", rig.folder)
    rig.run("pyinfra", "inventory.py", "ota.py", typed="\n")
    assert (boot_id(a) == boots[0], boot_id(b) == boots[1]) == (True, False)
    assert version_of(b, "cuda-toolkit") == "13.1" and answers(a)
