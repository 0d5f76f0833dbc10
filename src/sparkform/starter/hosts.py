"""Read a host that no fleet describes yet. It needs no root."""

from dataclasses import dataclass, field

from sparkform.agent.system import format_size
from sparkform.resources.machine.links.facts import ReadWiring
from sparkform.resources.machine.platform.facts import Identity, Profile, ReadPlatform
from sparkform.ssh.shell import Shell

# These hold no memory while they are idle, so only their ports show them.
_LOADS_ON_DEMAND = {11434: "Ollama", 1234: "LM Studio"}


@dataclass(frozen=True)
class Found:
    hostname: str
    identity: Identity
    profile: Profile
    # The ConnectX-7 ports that have a carrier.
    cabled: list[int]
    # Other programs' listening ports, and their GPU memory.
    ports: set[int] = field(default_factory=set)
    programs: dict[str, int] = field(default_factory=dict)

    @property
    def description(self) -> str:
        gpu, release = self.profile.gpu, self.identity.release
        if self.identity.is_spark:
            what = f"a Spark with DGX OS {release}" if release else "a Spark"
            return what if gpu else f"{what}, whose GPU does not answer"
        return f"no Spark, with {f'an {gpu.name}' if gpu else 'no GPU that CUDA can use'}"

    @property
    def neighbours(self) -> list[str]:
        """Say what else runs there, and what that means for sparkform's services."""
        lines = [
            f"{name} holds {format_size(size)} of memory, which services will leave to it"
            for name, size in self.programs.items()
        ]
        return lines + [
            f"{name} seems to run on port {port}. Add its largest model to `memory.reserve`"
            for port, name in _LOADS_ON_DEMAND.items()
            if port in self.ports
        ]


def read_host(shell: Shell) -> Found:
    found, wiring = shell.read(ReadPlatform(gpu=True)), shell.read(ReadWiring(False, is_root=False))
    others = set(found.listeners), found.strangers
    return Found(found.hostname, found.identity, found.profile, wiring.cabled, *others)
