"""Start Docker, renew its CDI spec, and have it hand the GPU to a container."""

import os
from itertools import pairwise
from pathlib import Path

from sparkform.agent.docker import ask_docker
from sparkform.agent.paths import ALL_GPUS, RUNTIME
from sparkform.agent.protocol import Request
from sparkform.agent.system import Json, exclusively, run
from sparkform.resources.content.docker.facts import SPECS, ReadCdi


class StartDocker(Request[None]):
    def run(self) -> None:
        run("systemctl", "reset-failed", "docker.service", "docker.socket", check=False)
        run("systemctl", "start", "docker.service")


class RefreshCdi(Request[None]):
    def run(self) -> None:
        with exclusively(RUNTIME / "cdi.lock"):
            if ReadCdi().run().fault:
                SPECS[0].parent.mkdir(exist_ok=True)
                run("nvidia-ctk", "cdi", "generate", f"--output={SPECS[0]}", timeout=120)


def main(arguments: list[str]) -> None:
    """Become the `docker run` in `arguments`."""
    os.execv(arguments[0], with_gpu(arguments))


def with_gpu(argv: list[str]) -> list[str]:
    """Reword its first `--gpus all`, if it has one."""
    if (at := next((i for i, p in enumerate(pairwise(argv)) if [*p] == ALL_GPUS), None)) is None:
        return argv
    specs = [spec for spec in SPECS if spec.exists()]
    nodes = sorted(node for node in Path("/dev").glob("nvidia*") if node.is_char_device())
    return [*argv[:at], *gpu_options(ask_docker("/info"), specs, nodes), *argv[at + 2 :]]


def gpu_options(docker: Json, specs: list[Path], nodes: list[Path]) -> list[str]:
    """With `--gpus` alone, a hook may add the devices unknown to systemd, whose next reload takes
    them away: https://github.com/NVIDIA/nvidia-container-toolkit/issues/48
    """
    folders = {Path(folder).resolve() for folder in docker.get("CDISpecDirs") or ()}
    if any(spec.parent.resolve() in folders for spec in specs):
        return ["--device", "nvidia.com/gpu=all"]
    return [*ALL_GPUS, *(word for node in nodes for word in ("--device", str(node)))]
