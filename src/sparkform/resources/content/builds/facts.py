"""Read the llama.cpp builds on a host."""

import os
from dataclasses import field
from pathlib import Path

from sparkform.agent.conversion.manifests import programs_of
from sparkform.agent.manifests import is_as_listed, read_manifest
from sparkform.agent.paths import BUILDS, MANIFEST
from sparkform.agent.protocol import Data, Query
from sparkform.agent.records import Damaged, read_stored
from sparkform.resources.content.artifacts.facts import Disk, disk_of


class InstalledBuild(Data):
    """Its manifest."""

    # Each flag of its server, with the hint at its value.
    flags: dict[str, str]
    rpc_server: str | None
    version: str


class BuildFacts(Data):
    # Those whose files are all as they were made, by id.
    builds: dict[str, InstalledBuild]
    disk: Disk
    damaged: set[str] = field(default_factory=set)
    # Of `builds`, those whose manifest is of format 1, which has no hashes.
    unlisted: set[str] = field(default_factory=set)


class ReadBuilds(Query[BuildFacts]):
    def run(self) -> BuildFacts:
        found = BuildFacts({}, disk_of(BUILDS))
        for folder in BUILDS.glob("[0-9a-f]" * 16):
            manifest = read_manifest(folder)
            if not manifest or altered_files(folder) or not (build := installed_build(folder)):
                found.damaged.add(folder.name)
                continue
            found.builds[folder.name] = build
            if not manifest.files:
                found.unlisted.add(folder.name)
        return found


def installed_build(folder: Path) -> InstalledBuild | None:
    try:
        return read_stored(InstalledBuild, folder / MANIFEST)
    except Damaged:
        return None


def altered_files(folder: Path) -> list[Path]:
    """Find those that are gone, or not as they were made."""
    if (manifest := read_manifest(folder)) and manifest.files:
        listed = {folder / name: entry for name, entry in manifest.files.items()}
        # A reader that is not root cannot hash one that is closed, which is reported apart.
        readable = (path for path in listed if os.access(path, os.R_OK) or not path.exists())
        return [path for path in readable if not is_as_listed(path, listed[path])]
    programs = programs_of(folder) if installed_build(folder) else {}
    return [path for path, is_whole in programs.items() if not is_whole]
