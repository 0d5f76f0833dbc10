"""Docker has two image stores, and a Spark may come with either."""

import pytest

from sparkform.agent.docker import save_options
from sparkform.resources.content.images.facts import layers_folder

CLASSIC = {"DockerRootDir": "/data/docker", "DriverStatus": [["Backing Filesystem", "extfs"]]}
CONTAINERD = CLASSIC | {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}
DOCKERS_OWN = {"Containerd": {"Address": "/var/run/docker/containerd/containerd.sock"}}


@pytest.mark.parametrize(
    ("about", "settings", "folder"),
    [
        (CLASSIC, 'root = "/other"', "/data/docker"),
        (CLASSIC | {"DriverStatus": None}, "", "/data/docker"),
        (CONTAINERD, "", "/var/lib/containerd"),
        (CONTAINERD, '#root = "/other"\ndisabled_plugins = ["cri"]', "/var/lib/containerd"),
        (CONTAINERD, 'root = "/data/containerd"', "/data/containerd"),
        (CONTAINERD | DOCKERS_OWN, 'root = "/other"', "/data/docker"),
    ],
)
def test_room_is_looked_for_where_the_layers_go(about, settings, folder):
    assert str(layers_folder(about, settings)) == folder


@pytest.mark.parametrize(
    ("api", "options"),
    [("1.41", []), ("1.47", []), ("1.48", ["--platform=linux/arm64"])],
)
def test_docker_28_saves_only_the_build_that_it_has(api, options):
    assert save_options({"ApiVersion": api}, {"Os": "linux", "Architecture": "arm64"}) == options
