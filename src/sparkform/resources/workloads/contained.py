"""The words of `docker run` that apps and jobs share."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import PurePosixPath

from sparkform.agent.paths import ALL_GPUS, APP_NETWORK, APP_NOTES, GATEWAY_NAME, INSIDE
from sparkform.engines.docker_options import mount, unit_options
from sparkform.fleet.node import Node
from sparkform.fleet.workload import Workload
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.units.secret_files import FILE, secret_variables
from sparkform.resources.workloads.host.launch import WORKING_FOLDER
from sparkform.resources.workloads.mounts import mount_options
from sparkform.spec import Secret
from sparkform.spec.app import GATEWAY_MARK, Container, plain_name


@dataclass(frozen=True)
class Contained(Workload):
    node: Node
    name: str

    @property
    def spec(self) -> Container:
        raise NotImplementedError

    @property
    def cgroup(self) -> str:
        """A dash in a slice's name would nest it."""
        return f"sparkform-{self.kind}{sha256(self.name.encode()).hexdigest()[:12]}.slice"

    @property
    def secrets(self) -> dict[str, Secret]:
        files = {FILE + plain_name(name): one for name, one in self.spec.secret_files.items()}
        return secret_variables(self.spec.env) | files

    def filled(self, text: str) -> str:
        port = self.node.spec.gateway.port if self.node.spec.gateway else 0
        return text.replace(GATEWAY_MARK, f"http://{GATEWAY_NAME}:{port}/v1")

    def options(
        self, oom_score: int, aliases: Sequence[str] = (), published: Sequence[str] = ()
    ) -> list[str]:
        spec = self.spec
        options = unit_options(self.unit, self.cgroup, oom_score)
        options += ["--memory", str(spec.memory), "--memory-swap", str(spec.memory)]
        options += ["--network", APP_NETWORK, *aliases]
        options += ["--security-opt", "no-new-privileges", *published]
        if spec.gpu:
            # PyTorch's workers share more than Docker's 64 MiB. It counts towards the limit.
            options += [*ALL_GPUS, "--shm-size", str(spec.memory)]
        for name, value in sorted(spec.env.items()):
            # With no value, Docker takes that of its own environment.
            is_secret = isinstance(value, Secret)
            options += ["--env", name if is_secret else f"{name}={self.filled(str(value))}"]
        if "NVIDIA_VISIBLE_DEVICES" not in spec.env and not spec.gpu:
            # CUDA's images ask for every GPU, which they get where NVIDIA's runtime is the default.
            options += ["--env", "NVIDIA_VISIBLE_DEVICES=void"]
        return options

    def mount_options(self, folders: Sequence[PurePosixPath], profile: Profile) -> list[str]:
        """For its `files` and `mounts`. `folders` is empty, or has that of its files."""
        mounts = []
        for name, file in sorted(self.spec.files.items()):
            if isinstance(file, Secret):
                source: object = APP_NOTES / self.unit / (FILE + plain_name(name))
            else:
                source = folders[0] / name.lstrip("/")
            bare = [f"{WORKING_FOLDER}/{name}", f"{INSIDE}/files/{name}"]
            for place in [name] if "/" in name else bare:
                mounts += mount(source, place, "readonly")
        return mounts + mount_options(self, profile)

    def program(self, image: str) -> list[str]:
        """Give the words that end the command."""
        words = list(map(self.filled, self.spec.command))
        is_program = words and not words[0].startswith("-")
        return ["--entrypoint", words[0], image, *words[1:]] if is_program else [image, *words]
