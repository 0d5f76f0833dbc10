"""Read a host that no fleet describes yet. It needs no root."""

from dataclasses import dataclass

from sparkform.resources.machine.links.facts import ReadWiring
from sparkform.resources.machine.platform.facts import Identity, Profile, ReadPlatform
from sparkform.ssh.shell import Shell


@dataclass(frozen=True)
class Found:
    hostname: str
    identity: Identity
    profile: Profile
    # The ConnectX-7 ports that have a carrier.
    cabled: list[int]

    @property
    def description(self) -> str:
        gpu, release = self.profile.gpu, self.identity.release
        if self.identity.is_spark:
            what = f"a Spark with DGX OS {release}" if release else "a Spark"
            return what if gpu else f"{what}, whose GPU does not answer"
        return f"no Spark, with {f'an {gpu.name}' if gpu else 'no GPU that CUDA can use'}"


def read_host(shell: Shell) -> Found:
    found, wiring = shell.read(ReadPlatform(gpu=True)), shell.read(ReadWiring(False, is_root=False))
    return Found(found.hostname, found.identity, found.profile, wiring.cabled)
