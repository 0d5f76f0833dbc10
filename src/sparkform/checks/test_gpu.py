"""Each container can still open the GPU. A server keeps what it has open, and hides the loss."""

import pytest

from sparkform.checks.reader import Reader
from sparkform.fleet.node import Member, Node
from sparkform.resources.content.docker.facts import CanAskDocker, OpenGpu
from sparkform.ssh.shell import CommandFailed


def test_container_opens_the_gpu(agent: Reader, node: Node, gpu_container: Member) -> None:
    if as_root := not agent(node, CanAskDocker()):
        try:
            agent(node, CanAskDocker(), as_root=True)
        except (CommandFailed, PermissionError) as error:
            pytest.skip(f"only root may look into a container: {error}")
    unit = gpu_container.unit
    said = agent(node, OpenGpu(unit.removesuffix(".service")), as_root=as_root)
    assert not said, f"{unit} cannot open the GPU: {said}; run `sudo systemctl restart {unit}`"
