"""The GPU is handed over in a way that a reload of systemd does not undo."""

from pathlib import Path

import pytest

from sparkform.resources.content.docker import host

SPEC, NODES = Path("/var/run/cdi/nvidia.yaml"), [Path("/dev/nvidia0"), Path("/dev/nvidiactl")]
BY_CDI = "--device nvidia.com/gpu=all"
BY_NODE = "--gpus all --device /dev/nvidia0 --device /dev/nvidiactl"


@pytest.mark.parametrize(
    ("docker", "specs", "options"),
    [
        ({"CDISpecDirs": ["/etc/cdi", "/var/run/cdi"]}, [SPEC], BY_CDI),
        ({"CDISpecDirs": ["/etc/cdi", "/var/run/cdi"]}, [], BY_NODE),
        ({"CDISpecDirs": ["/opt/cdi"]}, [SPEC], BY_NODE),
        ({"CDISpecDirs": []}, [SPEC], BY_NODE),
        ({}, [SPEC], BY_NODE),
    ],
)
def test_systemd_is_told_of_the_devices_either_way(docker, specs, options):
    assert host.gpu_options(docker, specs, NODES) == options.split()


def test_the_servers_own_arguments_are_left_alone(monkeypatch, tmp_path):
    (spec := tmp_path / "nvidia.yaml").touch()
    monkeypatch.setattr(host, "SPECS", [spec])
    monkeypatch.setattr(host, "ask_docker", lambda path: {"CDISpecDirs": [str(tmp_path)]})
    argv = "docker run {} --rm image --gpus all"
    assert host.with_gpu(argv.format("--gpus all").split()) == argv.format(BY_CDI).split()
