"""The services that are measured, each read from an inventory as an owner's would be."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import random_model
import yaml

from sparkform.agent.paths import MANIFEST
from sparkform.agent.system import Json, read_json, write_file
from sparkform.engines.claim import Claim
from sparkform.engines.llama_cpp.argv import server_argv, server_variables
from sparkform.engines.llama_cpp.settings import Settings
from sparkform.engines.llama_cpp.sizing import settings_for, shapes
from sparkform.engines.llama_cpp.unit import server_setup
from sparkform.fleet.node import Member
from sparkform.fleet.prepare import load, prepare
from sparkform.lock.shape import Shape
from sparkform.resources.machine.platform.facts import Profile
from sparkform.resources.workloads.services.desired import place


@dataclass(frozen=True)
class Declared:
    model: str
    # The service's keys that differ from the defaults.
    settings: Json = field(default_factory=dict)
    draft: str | None = None


CASES = {
    "gemma-4-31b": Declared("gemma-4-31b"),
    # Its slots and its cache fill in a minute.
    "gemma-4-31b-short": Declared("gemma-4-31b", {"context": "8k", "cache": "2 GiB"}),
    # CUDA converts a quantised cache to f16 as it attends, which no CPU test can show.
    "gemma-4-31b-q8": Declared("gemma-4-31b", {"context": "64k", "kv_cache_type": "q8_0"}),
    "gemma-4-31b-mtp": Declared(
        "gemma-4-31b", {"args": "--spec-type draft-mtp"}, "gemma-4-31b-assistant"
    ),
    "gemma-4-31b-dflash": Declared(
        "gemma-4-31b",
        {"args": "--spec-type draft-dflash --spec-draft-n-max 6"},
        "gemma-4-31b-dflash",
    ),
    "gpt-oss-120b": Declared("gpt-oss-120b"),
}


@dataclass(frozen=True)
class Case:
    member: Member
    profile: Profile
    build: Path

    @property
    def model(self) -> Path:
        return self.member.service.model.file.path

    @property
    def shapes(self) -> dict[str, Shape]:
        return shapes(self.member.service, self.member.node.lock)

    @property
    def shape(self) -> Shape:
        return self.shapes["model"]

    @property
    def settings(self) -> Settings:
        return settings_for(self.member.service, self.shapes, gpu=True)

    @property
    def claim(self) -> Claim:
        return self.member.claim(self.member.node.total_memory(self.profile.memory))

    @property
    def argv(self) -> list[str]:
        """The unit's command, but for where the program and the model are."""
        setup = replace(
            server_setup(place(self.member, self.profile)),
            known_flags=read_json(self.build / MANIFEST)["flags"],
            program=str(self.build / "bin/llama-server"),
            paths={key: str(one.file.path) for key, one in self.member.service.models.items()},
        )
        return server_argv(self.member.service, setup)

    @property
    def variables(self) -> dict[str, str]:
        return server_variables(self.settings)


def declare(name: str, work: Path, archive: Path, blocks: int | None) -> Member:
    """Writes the case's model, unless an earlier run has."""
    declared = CASES[name]
    path = _written(declared.model, work, blocks)
    # Runs of different cases can then share a machine.
    port = 30000 + 10 * list(CASES).index(name)
    service = {"model": {"file": str(path)}, "port": port} | declared.settings
    service |= {"draft": {"file": str(_written(declared.draft, work))}} if declared.draft else {}
    return member_of(work / f"{name}.yaml", archive, service)


def _written(name: str, work: Path, blocks: int | None = None) -> Path:
    path = work / f"{name}{f'-{blocks}-blocks' if blocks else ''}.gguf"
    if not path.exists():
        model, unfinished = random_model.MODELS[name].but(tokenizer=True), path.with_suffix(".part")
        random_model.write_model(unfinished, model.cut_to(blocks) if blocks else model)
        unfinished.rename(path)
    return path


def member_of(inventory: Path, archive: Path, service: Json) -> Member:
    host = {"llama_cpp": {"archive": str(archive)}, "services": {"chat": service}}
    write_file(inventory, yaml.safe_dump({"hosts": {"@local": host}}))
    return prepare(load(inventory))[0].members[0]
