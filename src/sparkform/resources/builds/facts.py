"""Read the llama.cpp builds on a host."""

from pathlib import Path

from sparkform.agent.paths import BUILDS, MANIFEST
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import read_stored
from sparkform.resources.artifacts.facts import Disk, disk_of


class InstalledBuild(Data):
    """Its manifest."""

    # Each flag of its server, with the hint at its value.
    flags: dict[str, str]
    rpc_server: str | None
    version: str
    # Of each file in its bin/.
    sizes: dict[str, int]


class BuildFacts(Data):
    # Those whose files are all there, by id.
    builds: dict[str, InstalledBuild]
    disk: Disk


class ReadBuilds(Query[BuildFacts]):
    def run(self) -> BuildFacts:
        manifests = BUILDS.glob(f"{'?' * 16}/{MANIFEST}")
        found = {path.parent: read_stored(InstalledBuild, path) for path in manifests}
        whole = {folder.name: one for folder, one in found.items() if _is_whole(folder, one)}
        return BuildFacts(whole, disk_of(BUILDS))


def _is_whole(folder: Path, build: InstalledBuild) -> bool:
    files = {folder / "bin" / name: size for name, size in build.sizes.items()}
    return all(path.exists() and path.stat().st_size == size for path, size in files.items())
