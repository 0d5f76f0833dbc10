"""A service in the making: its keys, what was changed on purpose, and what was refused."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sparkform.recipes.command import RecipeCommand
from sparkform.recipes.recipe import Recipe
from sparkform.recipes.template import Template
from sparkform.spec.problems import Problem

REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclass
class Conversion:
    recipe: Recipe
    template: Template
    command: RecipeCommand
    workers: Sequence[str]
    # The owner's choice. No recipe opens a service to the LAN.
    listen: str
    keys: dict[str, object] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes.append(text)

    def refuse(self, cause: str, fix: str, *at: str | int) -> None:
        self.problems.append(self.recipe.problem(cause, fix, *(at or ("command",))))

    def default(self, key: str) -> str | None:
        return self.template.value(key) if key in self.template.values else None

    def take(self, flags: str) -> str | None:
        """Removes a flag that has one value, under any of its spellings."""
        return self._only(flags, self.command.take(flags))

    def peek(self, flags: str) -> str | None:
        return self._only(flags, self.command.peek(flags))

    def move(self, flags: str, key: str) -> None:
        if (value := self.take(flags)) is not None:
            self.keys[key] = value

    def set_model(self, named: str | None, revision: str | None = None) -> str:
        """`named` is the command's model, which is the one that runs."""
        declared = self.recipe.fields.model
        model = named or declared
        if declared and model != declared:
            self.note(f"The command serves {model}, so the recipe's `model` is left out.")
        if not REPOSITORY.fullmatch(model.partition(":")[0]) or model.endswith(".gguf"):
            cause = "the model is not named by its repository, so it cannot be fetched"
            self.refuse(cause, "write it like org/repo", "command" if named else "model")
        else:
            self.keys["model"] = source(model, revision or self.default("model_revision"))
        return model

    def set_draft(self, named: str, revision: str | None = None) -> str:
        """Give what stands for it in the command. Only a repository can be fetched."""
        if not REPOSITORY.fullmatch(named):
            return named
        self.keys["draft"] = source(named, revision)
        return "{draft}"

    def _only(self, flags: str, values: list[str] | None) -> str | None:
        if values is not None and len(values) != 1:
            cause = f"`{flags.split()[0]}` has {len(values)} values, and sparkform takes one"
            self.refuse(cause, "give it one")
        return values[0] if values else None


def source(model: str, revision: str | None) -> str | dict[str, str]:
    if not revision:
        return model
    repo, _, quant = model.partition(":")
    return {"repo": repo, "revision": revision} | ({"quant": quant} if quant else {})
