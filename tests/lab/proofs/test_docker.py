"""The Docker of Debian testing, 28 or later, with and without the containerd store."""

import json
import subprocess

import pytest

from sparkform.lab.cache import cached
from sparkform.lab.image import mirror
from support.containers import (
    contained,
    import_image,
    log_in,
    server_layer,
    serving_registry,
)
from support.registry import layer
from support.rig import answers, until

PROGRAMS = (
    *("sbin/dockerd", "sbin/docker-proxy", "sbin/runc"),
    *("bin/docker", "bin/containerd", "bin/containerd-shim-runc-v2"),
)
CLASSIC, CONTAINERD = "overlay2", "overlayfs"
# The host's root is an overlay, on which containerd could not stack layers.
FSTAB = "/var/lib/docker/store /var/lib/containerd none bind 0 0\n"


def extract(root):
    packages = "--variant=extract", "--include=docker.io,docker-cli,containerd,runc"
    # Testing's index expires in a week, and a mirror may be older. Its signature is still checked.
    options = "--mode=root", "--aptopt=Acquire::Check-Valid-Until false"
    subprocess.run(["mmdebstrap", *options, *packages, "testing", root, mirror()], check=True)


def upgraded(rig, letter, driver):
    host, root = rig.host(letter), cached("docker-testing", extract)
    for program in PROGRAMS:
        host.put(f"/usr/{program}", (root / "usr" / program).read_bytes(), 0o755)
    features = {"containerd-snapshotter": driver == CONTAINERD}
    host.put("/etc/docker/daemon.json", json.dumps({"features": features}))
    host.put("/etc/fstab", FSTAB)
    host.run("mkdir -p /var/lib/docker/store /var/lib/containerd; mount -a")
    return host


def docker_of(host):
    version, driver = host.run("docker info -f '{{.ServerVersion}} {{.Driver}}'").stdout.split()
    print(host.name, version, driver)
    assert int(version.partition(".")[0]) >= 28
    return driver


def images(host):
    return set(host.run("docker image ls --all --format '{{.Repository}}:{{.Tag}}'").stdout.split())


@pytest.fixture
def registry(rig, llama_cpp_build, tmp_path_factory):
    content = server_layer(llama_cpp_build)
    with serving_registry(rig.lab.gateway, tmp_path_factory.mktemp("r"), content) as registry:
        log_in(rig, registry)
        yield registry


@pytest.mark.parametrize("taker", [CLASSIC, CONTAINERD])
@pytest.mark.parametrize("puller", [CLASSIC, CONTAINERD])
def test_an_image_is_pulled_copied_served_and_pruned(rig, registry, llama_cpp_build, puller, taker):
    a, b = upgraded(rig, "a", puller), upgraded(rig, "b", taker)
    assert (docker_of(a), docker_of(b)) == (puller, taker)
    keys = {"services": {"chat": contained(registry.image)}}
    rig.declare(a=keys, b=keys)
    rig.apply()
    assert answers(a) and answers(b) and registry.downloaders() == [a.address]
    rig.sparkform("verify")
    rig.sparkform("plan")
    first = images(a)
    assert len(first) == 1 and images(b) == first

    registry.publish("lab/server:latest", [server_layer(llama_cpp_build), layer({"new": b"1"})])
    rig.sparkform("lock", "--upgrade", registry.image)
    rig.apply()
    registry.stop()
    b.reboot()
    until(lambda: answers(b), 120)
    rig.declare(a={}, b=keys)
    rig.apply()
    a.run(f"docker tag {min(first)} mine:kept")
    rig.sparkform("prune", "-y")
    assert images(a) == {"mine:kept"} and answers(b)
    rig.sparkform("destroy", "-y")
    assert (images(a), images(b)) == ({"mine:kept"}, set())


@pytest.mark.parametrize("driver", [CLASSIC, CONTAINERD])
def test_an_image_comes_from_the_controller_or_from_the_host_itself(
    rig, registry, llama_cpp_build, driver
):
    a, b = upgraded(rig, "a", driver), upgraded(rig, "b", driver)
    import_image(rig, b, server_layer(llama_cpp_build), "home-made")
    rig.declare(
        a={"download": "controller", "services": {"chat": contained(registry.image)}},
        b={"services": {"chat": contained("home-made")}},
    )
    rig.apply()
    assert answers(a) and answers(b) and registry.downloaders() == [rig.lab.gateway]
    rig.sparkform("plan")
    rig.sparkform("destroy", "-y")
    assert (images(a), images(b)) == (set(), {"home-made:latest"})
