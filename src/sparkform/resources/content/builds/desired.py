"""The llama.cpp builds that a host needs. Each is named for everything that goes into it."""

import json
from dataclasses import dataclass
from hashlib import sha256
from pathlib import PurePosixPath

from sparkform.agent.paths import BUILDS
from sparkform.fleet.node import Member, Node
from sparkform.lock.pins import SourcePin
from sparkform.resources.machine.platform.facts import Profile
from sparkform.spec import LlamaCpp
from sparkform.spec.scalars import GIB

_OPTIONS = {
    "CMAKE_BUILD_TYPE": "Release",
    "GGML_NATIVE": "ON",
    "GGML_RPC": "ON",
    "LLAMA_BUILD_TESTS": "OFF",
    "LLAMA_BUILD_EXAMPLES": "OFF",
    # The server never downloads, and a build fetches nothing that the lock does not pin.
    "LLAMA_CURL": "OFF",
    "LLAMA_OPENSSL": "OFF",
    "LLAMA_USE_PREBUILT_UI": "OFF",
    # The binaries find their libraries beside them, wherever the folder is.
    "CMAKE_INSTALL_RPATH": "$ORIGIN",
    "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
}
# gcc 13 does not know a GB10's cores, so a native build gets none of their extensions:
# https://github.com/ggml-org/llama.cpp/issues/26630
_GB10_CPU = {"GGML_NATIVE": "OFF", "GGML_CPU_ARM_ARCH": "armv9.2-a+sve2+i8mm+bf16+dotprod"}


@dataclass(frozen=True)
class Build:
    id: str
    source: LlamaCpp
    pin: SourcePin
    cmake: dict[str, str]
    gpu: bool

    @property
    def folder(self) -> PurePosixPath:
        return PurePosixPath(BUILDS, self.id)

    @property
    def label(self) -> str:
        target = self.cmake.get("CMAKE_CUDA_ARCHITECTURES", "CPU")
        return f"llama.cpp {self.pin} ({'prebuilt' if self.source.prebuilt else target})"

    @property
    def disk(self) -> int:
        """What it needs while it is being made."""
        if self.source.prebuilt and self.pin.file:
            return 2 * self.pin.file.size
        return (3 if self.gpu else 1) * GIB

    def program(self, name: str = "llama-server") -> str:
        return str(self.folder / "bin" / name)


def cuda_architecture(capability: tuple[int, int]) -> str:
    """Blackwell's FP4 instructions exist only in the `a` variant of its architecture."""
    major, minor = capability
    return f"{major}{minor}{'a' if major == 12 else ''}-real"


def build_of(member: Member, profile: Profile) -> Build:
    source = member.build_source
    assert source
    pin, gpu = member.node.lock.llama_cpp[str(source)], member.node.spec.uses_gpu
    cmake = {} if source.prebuilt else _options(pin, gpu, profile) | source.cmake
    content = pin.commit or (pin.file and pin.file.digest)
    inputs: list[object] = [content, gpu, cmake, profile.machine]
    if not source.prebuilt:
        inputs += [profile.processor, profile.libc, profile.compiler, profile.has_rdma]
        inputs += [profile.cuda.version] if gpu and profile.cuda else []
    digest = sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
    # These follow from the processor and the compiler, which the name already stands for.
    if (
        cmake
        and not gpu
        and _needs_cpu_flags(profile)
        and source.cmake.keys().isdisjoint(_GB10_CPU)
    ):
        cmake |= _GB10_CPU
    return Build(digest[:16], source, pin, cmake, gpu)


def builds_of(node: Node, profile: Profile) -> list[Build]:
    builds = (build_of(member, profile) for member in node.members if member.build_source)
    return list({build.id: build for build in builds}.values())


def _needs_cpu_flags(profile: Profile) -> bool:
    """An older gcc lacks armv9.2-a, and gcc 15 knows the cores."""
    return profile.has_gb10_cores and profile.compiler.partition(".")[0] in ("13", "14")


def _options(pin: SourcePin, gpu: bool, profile: Profile) -> dict[str, str]:
    options = _OPTIONS | {"GGML_CUDA": "ON" if gpu else "OFF"}
    options["LLAMA_BUILD_COMMIT"] = pin.commit[:9] if pin.commit else "archive"
    if gpu and profile.gpu and profile.cuda:
        # By absolute path: over SSH nvcc is not on PATH, or an older one is.
        root = PurePosixPath(profile.cuda.nvcc).parents[1]
        options["CMAKE_CUDA_COMPILER"] = profile.cuda.nvcc
        options["CUDAToolkit_ROOT"] = str(root)
        options["CMAKE_CUDA_ARCHITECTURES"] = cuda_architecture(profile.gpu.capability)
        options["CMAKE_INSTALL_RPATH"] += f";{root}/lib64"
    return options
