"""Try a new build, list its files, and give it its name."""

import re
from pathlib import Path

from sparkform.agent.conversion.manifests import converted_manifest
from sparkform.agent.jobs import Job, Progress
from sparkform.agent.manifests import Manifest, contents, is_as_listed, listed, write_manifest
from sparkform.agent.paths import MANIFEST
from sparkform.agent.system import Failure, run, tail
from sparkform.resources.content.builds.facts import InstalledBuild, altered_files, installed_build
from sparkform.resources.units.host.starts import outdate_users_of

SERVER = "llama-server"
RPC_SERVERS = "ggml-rpc-server", "rpc-server"


class RehashBuilds(Job[None]):
    """List the files of each, or have those that no longer match their list count as altered."""

    folders: list[Path]

    def run(self, progress: Progress) -> None:
        for folder in self.folders:
            progress("hashing")
            if (manifest := converted_manifest(folder)) and (build := installed_build(folder)):
                for name, entry in manifest.files.items():
                    if not is_as_listed(folder / name, entry, rehash=True):
                        entry.written = -1
                write_manifest(folder, manifest, **vars(build))


def install(progress: Progress, result: Path, folder: Path, label: str, gpu: bool) -> None:
    progress("trying the build")
    server = result / "bin" / SERVER
    version = run(server, "--version", check=False, timeout=120)
    if version.returncode:
        raise Failure("its llama-server does not run on this host", tail(version.stdout))
    flags = parse_flags(run(server, "--help", timeout=120).stdout)
    if gpu and "CUDA0" not in (devices := run(server, "--list-devices", timeout=120).stdout):
        raise Failure("the build finds no CUDA device, and would serve from the CPU", tail(devices))
    files = {str(path.relative_to(result)): path for path in sorted(contents(result))}
    installed = InstalledBuild(
        flags=flags,
        rpc_server=next((name for name in RPC_SERVERS if (result / "bin" / name).exists()), None),
        version=next(iter(re.findall(r"version: (.*)", version.stdout)), ""),
    )
    manifest = Manifest(label, folder.name, {name: listed(path) for name, path in files.items()})
    write_manifest(result, manifest, **vars(installed))
    run("chmod", "-R", "a+rX,go-w", result)
    run("sync", "--file-system", result)
    if not folder.exists():
        result.rename(folder)
        return
    if any(path.exists() for path in altered_files(folder)):
        outdate_users_of(folder)
    # File by file, since the damaged build's folder may hold some of the owner's.
    for name in (*files, MANIFEST):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (result / name).replace(folder / name)


def parse_flags(help_text: str) -> dict[str, str]:
    """Find each flag in `--help`, with the first word that follows its names."""
    flags: dict[str, str] = {}
    for match in re.finditer(r"^((?:--?[\w.-]+,\s+)*--?\w[\w.-]*)(?: (\S+))?", help_text, re.M):
        flags |= dict.fromkeys(re.split(r",\s+", match[1]), match[2] or "")
    return flags
