"""Read a recipe's file, and check the shape of the keys that matter."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError

from sparkform.recipes.secrets import WITHHELD
from sparkform.spec.document import MAX_DEPTH, Element, read_document
from sparkform.spec.explain import explain
from sparkform.spec.problems import BadInput, Problem
from sparkform.spec.scalars import Count, Text, choice
from sparkform.spec.secret_signs import names_secret

MAX_ENTRIES = 500
_JSON_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")


def _typed(value: object) -> object:
    if isinstance(value, dict):
        return {key: _typed(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_typed(child) for child in value]
    if isinstance(value, str) and _JSON_LITERAL.fullmatch(value.lower()):
        return json.loads(value.lower())
    return value


def _default_text(value: object) -> str:
    """Engines take a map or a list as JSON."""
    if not isinstance(value, str):
        return json.dumps(_typed(value))
    return value.replace("{{", "{").replace("}}", "}") if "{{" in value else value


Default = Annotated[str, PlainValidator(_default_text)]


class Fields(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    # Owners also number their own revisions with it.
    recipe_version: Text = "2"
    model: Text = ""
    model_revision: Text = ""
    runtime: Text = ""
    container: Text = ""
    command: Text = ""
    defaults: dict[str, Default] = Field(default_factory=dict, max_length=MAX_ENTRIES)
    env: dict[str, Text] = Field(default_factory=dict, max_length=MAX_ENTRIES)
    mods: tuple[Text, ...] = ()
    build_args: tuple[Text, ...] = ()
    executor_config: dict[str, object] = Field(default_factory=dict)
    min_nodes: Count = 1
    max_nodes: Count | None = None
    mode: Annotated[str, choice("auto", "solo", "cluster")] = "auto"
    solo_only: bool = False
    cluster_only: bool = False

    @property
    def is_eugrs(self) -> bool:
        return self.recipe_version.partition(".")[0] == "1"


@dataclass(frozen=True)
class Recipe:
    name: str
    fields: Fields
    document: Element

    @property
    def values(self) -> dict[str, str]:
        """What its placeholders stand for."""
        fields = self.fields
        implied = {"model": fields.model, "resolved_model_path": fields.model}
        implied["model_revision"] = fields.model_revision
        return {key: value for key, value in implied.items() if value} | {
            key: WITHHELD if names_secret(key) and value else value
            for key, value in fields.defaults.items()
        }

    def problem(self, cause: str, fix: str, *at: str | int) -> Problem:
        return Problem(self.document.locate(at), cause, fix)


def read_recipe(path: Path) -> Recipe:
    document = _without_nulls(_read_with_bases(path, ()))
    if not document.entries.keys() & {"model", "command"}:
        fix = "name a sparkrun or eugr recipe, which has `model` or `command`"
        raise BadInput.at(document.place, "is not a recipe", fix)
    try:
        return Recipe(path.stem, Fields.model_validate(document.plain()), document)
    except ValidationError as error:
        raise BadInput(explain(error, Fields, document)) from None


def _read_with_bases(path: Path, includers: tuple[Path, ...]) -> Element:
    problems: list[Problem] = []
    document = read_document(path, str(path), problems)
    if problems:
        raise BadInput(problems)
    include = document.entries.get("include")
    if include is None or include.value is None:
        return document
    name = include.value
    if not isinstance(name, str) or not re.fullmatch(r"(\./)?\w[\w.+-]{0,200}", name):
        fix = "copy the base recipe beside this one, and name that file"
        raise BadInput.at(include.place, "is not a file in the same folder", fix)
    base = path.parent / (name if name.endswith((".yaml", ".yml")) else f"{name}.yaml")
    if base in (path, *includers):
        raise BadInput.at(include.place, "the recipe includes itself", "remove it")
    if len(includers) + 1 >= MAX_DEPTH:
        cause = f"the chain of includes is longer than {MAX_DEPTH} files"
        raise BadInput.at(include.place, cause, "join some of them")
    own = {key: node for key, node in document.entries.items() if key != "include"}
    return _merged(_read_with_bases(base, (path, *includers)), replace(document, value=own), 2)


def _merged(base: Element | None, over: Element, levels: int) -> Element:
    if not (levels and base and isinstance(base.value, dict) and isinstance(over.value, dict)):
        return over
    own = {key: _merged(base.value.get(key), node, levels - 1) for key, node in over.value.items()}
    return replace(over, value=base.value | own)


def _without_nulls(node: Element, levels: int = 2) -> Element:
    if not levels or not isinstance(node.value, dict):
        return node
    kept = {key: child for key, child in node.value.items() if child.value is not None}
    return replace(node, value={key: _without_nulls(c, levels - 1) for key, c in kept.items()})
