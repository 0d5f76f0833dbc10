"""What an owner declares, and the unit that follows from it."""

import shlex
from typing import Annotated

from pydantic import Field, field_validator, model_validator

from sparkform.agent.paths import COMMAND, USER
from sparkform.agent.protocol import VERSION
from sparkform.agent.system import format_size
from sparkform.agent.unit_text import Parts, Settings, environment
from sparkform.fleet.workload import service_unit
from sparkform.resources.units.desired import unit_text
from sparkform.resources.units.host.loading import NO_ENGINE
from sparkform.resources.units.records import Version
from sparkform.spec.host import User
from sparkform.spec.problems import Invalid
from sparkform.spec.scalars import Health, Name, Port, Section, Size, Variable, Words
from sparkform.spec.service import Setting


class ManagedUnit(Section):
    name: Name
    command: Words
    memory: Annotated[Size, Field(gt=0)]
    port: Port | None = None
    health: Health | None = None
    env: dict[Variable, Setting] = Field(default_factory=dict)
    user: User = USER
    timeout: int = Field(default=60, gt=0)
    reads: tuple[str, ...] = ()

    @field_validator("command")
    @classmethod
    def _starts_with_a_program(cls, words: tuple[str, ...]) -> tuple[str, ...]:
        # systemd would read a sign before the program as an order, such as to run it as root.
        if not words or not (words[0].startswith("/") or _is_a_bare_name(words[0])):
            raise Invalid("does not start with a program", "give its absolute path first")
        return words

    @field_validator("reads")
    @classmethod
    def _are_absolute(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        if relative := [path for path in paths if not path.startswith("/")]:
            raise Invalid(f"{relative[0]} is not an absolute path", "give its path on the host")
        return paths

    @model_validator(mode="after")
    def _health_needs_a_port(self) -> "ManagedUnit":
        if self.health and not self.port:
            raise Invalid("`health` is asked on a port, and none is given", "add `port=`")
        return self

    @property
    def unit(self) -> str:
        return service_unit(self.name)

    def version(self, deploy: str, secrets: dict[str, str]) -> Version:
        """`secrets` gives the file of each secret on the host."""
        probe: list[object] = [*COMMAND, "ready", self.unit, "--timeout", self.timeout]
        probe += ["--port", self.port] if self.port else []
        probe += ["--health", self.health] if self.health else []
        settings: Settings = [("User", self.user), ("NoNewPrivileges", "yes")]
        settings += [("MemoryMax", self.memory), ("MemorySwapMax", 0)]
        settings += [("ProtectSystem", "full"), *environment(self.env)]
        settings += [("EnvironmentFile", path) for path in secrets.values()]
        rank, parts = NO_ENGINE + self.name, Parts(list(self.command), probe, settings)
        return Version(
            unit=self.unit,
            text=unit_text(self.unit, self.name, self.memory, rank, parts),
            service=self.name,
            claim=self.memory,
            port=self.port or 0,
            rank=rank,
            secrets=secrets,
            kind="managed",
            declared_in=deploy,
            health=self.health,
            reads=list(self.reads),
            settings=self._settings(),
            worded_by=VERSION,
        )

    def _settings(self) -> dict[str, str]:
        plain = {f"env.{k}": shlex.quote(v) for k, v in self.env.items() if isinstance(v, str)}
        given = self.model_dump(include={"port", "health", "user", "timeout"}, exclude_none=True)
        worded = {"command": shlex.join(self.command), "memory": format_size(self.memory)}
        worded |= {"reads": shlex.join(self.reads)} if self.reads else {}
        return worded | {key: str(value) for key, value in given.items()} | plain


def _is_a_bare_name(word: str) -> bool:
    return word[:1].isalnum() and "/" not in word
