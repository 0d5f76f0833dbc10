"""Compile llama.cpp with the program and the options that a deploy uses."""

import platform
import re
import shutil
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from gpu_cases import member_of

from sparkform.agent import paths
from sparkform.agent.memory_usage import meminfo
from sparkform.agent.system import Failure, Json, read_json, run
from sparkform.resources.content.artifacts.host.fetch import HostFile, Wanted
from sparkform.resources.content.builds.desired import Build, build_of
from sparkform.resources.content.builds.host.make import Archive, Compile, MakeBuild
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.machine.platform.facts import Gpu, Profile, Toolkit
from support.host_paths import relocations


def this_machine() -> Profile:
    """Only the GPU and the toolkit reach a build's options."""
    query = "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader", "--id=0"
    name, capability, driver = run("nvidia-smi", *query).stdout.strip().split(", ")
    major, minor = map(int, capability.split("."))
    nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
    version = re.findall(r"V(\d+)\.(\d+)\.(\d+)", run(nvcc, "--version").stdout)[0]
    return replace(
        STOCK_SPARK,
        memory=meminfo()["MemTotal"],
        machine=platform.machine(),
        gpu=Gpu(name, (major, minor), driver),
        cuda=Toolkit(str(nvcc), tuple(map(int, version))),
    )


class Builder:
    def __init__(self, work: Path, archive: Path) -> None:
        self._work, self._archive = work, archive
        # A build does not depend on the model, and need not wait for one to be written.
        service = {"model": {"path": "/unread.gguf"}, "memory": "1 GiB"}
        self._member = member_of(work / "build.yaml", archive, service)
        # The build's locks and records would need root, and mark this host.
        for module, name, path in relocations(work / "host"):
            setattr(module, name, path)

    def folder(self, profile: Profile) -> Path:
        return self._work / "builds" / build_of(self._member, profile).id

    def make(self, profile: Profile) -> Json:
        wanted, folder = build_of(self._member, profile), self.folder(profile)
        found: Json = {"cmake": wanted.cmake}
        if not folder.exists():
            found |= self._compile(wanted, folder)
        manifest = read_json(folder / paths.MANIFEST)
        library = folder / "bin/libggml-cuda.so"
        found |= {
            "version": manifest["version"],
            "programs": sorted(name for name in manifest["sizes"] if not name.startswith("lib")),
            "cuda_library_bytes": library.stat().st_size,
            "cubins": _cubins(library, Path(profile.cuda.nvcc).with_name("cuobjdump")),
        }
        target = "sm_" + wanted.cmake["CMAKE_CUDA_ARCHITECTURES"].removesuffix("-real")
        if set(found["cubins"]) != {target}:
            found["failed"] = f"the CUDA library should hold code for {target} alone"
        return found

    def _compile(self, wanted: Build, folder: Path) -> Json:
        file = Wanted(wanted.pin.file.for_agent(), [HostFile("this machine", str(self._archive))])
        source = Archive(self._work / "store", file)
        reserve, began = self._member.node.spec.memory.reserve, time.monotonic()
        stages: dict[str, int] = {}
        shown = set()

        def progress(doing: str, done: int = 0, total: int = 0) -> None:
            stages.setdefault(doing, round(time.monotonic() - began))
            if (doing, done // 20) not in shown:
                shown.add((doing, done // 20))
                print(f"{wanted.label}: {doing}{f', {done}%' if total else ''}", flush=True)

        way = Compile(source, wanted.cmake, reserve, None)
        MakeBuild("build", wanted.label, folder, wanted.gpu, way).run(progress)
        return {"seconds": round(time.monotonic() - began), "stages_began_at": stages}


def _cubins(library: Path, cuobjdump: Path) -> dict[str, int]:
    listing = run(cuobjdump, "--list-elf", library).stdout
    if not (targets := re.findall(r"\.(sm_\w+)\.cubin", listing)):
        raise Failure(f"{library} holds no cubin", listing)
    return dict(Counter(targets))
