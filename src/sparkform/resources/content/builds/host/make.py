"""Make one llama.cpp build in a fresh folder, try it, and rename it into place."""

import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path

from sparkform.agent.jobs import Job, Progress
from sparkform.agent.manifests import Manifest, write_manifest
from sparkform.agent.memory_usage import describe_holders, meminfo
from sparkform.agent.paths import RUNTIME
from sparkform.agent.protocol import Data
from sparkform.agent.records import remember_store
from sparkform.agent.system import Failure, exclusively, format_size, run, tail
from sparkform.agent.systemd import is_up
from sparkform.agent.web import STALL_SECONDS
from sparkform.resources.content.artifacts.host.fetch import Wanted, obtain
from sparkform.resources.content.artifacts.host.peers import FromPeer
from sparkform.resources.content.builds.host.install import RPC_SERVERS, SERVER, install
from sparkform.resources.units.records import read_records

# nvcc peaks near this on the largest kernels; the C++ compiler needs about half.
JOB_BYTES = {True: 2 * 2**30, False: 2**30}
# make starts no library until those below it are linked, which leaves cores idle.
_NINJA = {"CMAKE_GENERATOR": "Ninja", "NINJA_STATUS": "[%p] "}


class Commit(Data):
    repo: str
    commit: str


class Archive(Data):
    store: Path
    wanted: Wanted

    def unpack(self, progress: Progress, folder: Path) -> None:
        remember_store(self.store)
        obtain(progress, self.store, self.wanted, folder.with_name("archive"))
        _unpack(folder.with_name("archive"), folder)


class Compile(Data):
    source: Commit | Archive
    cmake: dict[str, str]
    # Memory that the compiler leaves alone.
    reserve: int
    proxy: str | None = field(repr=False)


class MakeBuild(Job[None]):
    # Named for everything that goes into it, so any way gives the same.
    folder: Path
    gpu: bool
    way: Compile | Archive | FromPeer = field(compare=False)

    def unit_properties(self) -> tuple[str, ...]:
        # If memory runs short, a compiler is as good a victim as an engine. It yields the CPU.
        return "OOMScoreAdjust=1000", "Nice=10"

    def run(self, progress: Progress) -> None:
        with _work_folder(self.folder) as work:
            if isinstance(self.way, FromPeer):
                self.way.pull(work / "archive", progress, STALL_SECONDS)
                _unpack(work / "archive", work / "result")
            elif isinstance(self.way, Archive):
                self.way.unpack(progress, work / "result")
            else:
                _from_source(progress, self.way, work, self.gpu)
            install(progress, work / "result", self.folder, self.label, self.gpu)


def _from_source(progress: Progress, way: Compile, work: Path, gpu: bool) -> None:
    environment = os.environ | {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"}
    environment |= {"http_proxy": way.proxy, "https_proxy": way.proxy} if way.proxy else {}
    environment |= _NINJA if shutil.which("ninja") else {}
    progress("waiting for another build")
    # Two at once would each take all the memory that is left.
    with exclusively(RUNTIME / "build.lock"):
        tree = _source_tree(progress, way.source, work, environment)
        progress("configuring")
        options = [f"-D{name}={value}" for name, value in way.cmake.items()]
        run("cmake", "-S", tree, "-B", work / "build", *options, env=environment)
        _compile(progress, work / "build", _jobs(gpu, way.reserve), environment)
    (work / "result").mkdir()
    (work / "build/bin").rename(work / "result/bin")
    # With these gone, the smoke test proves that the build depends on neither.
    shutil.rmtree(work / "build")
    shutil.rmtree(tree)


@contextmanager
def _work_folder(folder: Path) -> Iterator[Path]:
    work = folder.with_name(f"{folder.name}.work")
    shutil.rmtree(work, ignore_errors=True)
    write_manifest(work, Manifest("an unfinished build", work.name, scratch=".+"))
    try:
        yield work
    finally:
        shutil.rmtree(work)


def _unpack(archive: Path, folder: Path) -> None:
    folder.mkdir()
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        shutil.unpack_archive(archive, folder, "zip")
    else:
        run("tar", "--no-same-owner", "--no-same-permissions", "-xf", archive, "-C", folder)
    archive.unlink()


def _source_tree(
    progress: Progress, source: Commit | Archive, work: Path, environment: dict[str, str]
) -> Path:
    tree = work / "llama.cpp"
    if isinstance(source, Commit):
        progress(f"fetching {source.commit[:9]}")
        patience = "-c", "http.lowSpeedLimit=1000", "-c", "http.lowSpeedTime=60"
        run("git", "init", "--quiet", tree)
        fetch = "fetch", "--depth=1", source.repo, source.commit
        done = run("git", *patience, *fetch, cwd=tree, env=environment, check=False)
        if done.returncode:
            raise Failure(f"git could not fetch from {source.repo}", tail(done.stdout))
        run("git", "checkout", "--quiet", "FETCH_HEAD", cwd=tree)
        shutil.rmtree(tree / ".git")
        return tree
    source.unpack(progress, work / "unpacked")
    roots = [header.parents[1] for header in (work / "unpacked").rglob("include/llama.h")]
    if not (roots := [root for root in roots if (root / "CMakeLists.txt").is_file()]):
        raise Failure("the archive holds no llama.cpp source; for binaries, use `prebuilt`")
    min(roots, key=lambda root: len(root.parts)).rename(tree)
    # A submodule's .git file points at nothing here, and CMake then reconfigures without end.
    if (tree / ".git").is_file():
        (tree / ".git").unlink()
    return tree


def job_count(spare: int, cores: int, gpu: bool) -> int:
    return max(1, min(cores, spare // JOB_BYTES[gpu]))


def _jobs(gpu: bool, reserve: int) -> int:
    """Leave room for every running unit to grow to its worst case."""
    memory, records = meminfo(), read_records().items()
    if (available := memory["MemAvailable"]) < JOB_BYTES[gpu]:
        raise Failure(f"only {format_size(available)} is free to compile in: {describe_holders()}")
    claimed = sum(record.latest.claim for unit, record in records if record.latest and is_up(unit))
    spare = min(memory["MemTotal"] - reserve - claimed, available - reserve // 2)
    return job_count(spare, len(os.sched_getaffinity(0)), gpu)


def _compile(progress: Progress, build: Path, jobs: int, environment: dict[str, str]) -> None:
    listed = run("cmake", "--build", build, "--target", "help", env=environment).stdout
    known = set(re.findall(r"[\w-]+", listed))
    # llama-fit-params comes almost free, and lets an owner check a claim.
    extras = [name for name in (*RPC_SERVERS, "llama-fit-params") if name in known]
    argv = ["cmake", "--build", str(build), f"--parallel={jobs}", "--target", SERVER, "llama-bench"]
    doing, furthest = f"compiling, {jobs} at a time", 0
    last: deque[str] = deque(maxlen=15)
    errors: list[str] = []
    with subprocess.Popen(
        argv + extras,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as compiler:
        for line in compiler.stdout or ():
            last.append(line)
            if re.search(r"(?<!-W)error|fatal|Killed|No space", line) and "Building" not in line:
                errors.append(line)
            if percent := re.match(r"\[ *(\d+)%\]", line):
                furthest = max(furthest, int(percent[1]))
                progress(doing, furthest, 100)
    if compiler.returncode:
        first_errors = [line for line in errors[:8] if line not in last]
        raise Failure("it did not compile", tail("".join([*first_errors, *last])))
