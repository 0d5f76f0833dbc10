"""Turn one recipe into one service, or into every reason why it cannot be one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from sparkform.engines import check_service
from sparkform.recipes.block import block_of
from sparkform.recipes.command import RecipeCommand
from sparkform.recipes.conversion import Conversion
from sparkform.recipes.environment import carry_environment
from sparkform.recipes.image import carry_image
from sparkform.recipes.leftovers import account_for_keys, account_for_words, drop_hub_token
from sparkform.recipes.recipe import Recipe, read_recipe
from sparkform.recipes.runtimes import invocation_of
from sparkform.recipes.secrets import holds_secret, masked
from sparkform.recipes.template import Template
from sparkform.spec import BadInput, Problem, Service
from sparkform.spec.document import Element
from sparkform.spec.explain import explain
from sparkform.spec.problems import Invalid


def import_recipe(
    path: Path, workers: Sequence[str] = (), mods: Path | None = None, listen: str = "localhost"
) -> str:
    """A `services:` block. Raises BadInput with all that cannot be carried over."""
    try:
        return _block(read_recipe(path), workers, mods, listen)
    except BadInput as error:
        raise BadInput(replace(p, cause=masked(p.cause)) for p in error.problems) from None


def _block(recipe: Recipe, workers: Sequence[str], mods: Path | None, listen: str) -> str:
    try:
        job = _converted(recipe, workers, mods, listen)
    except Invalid as error:
        raise BadInput([recipe.problem(error.cause, error.fix, "command")]) from None
    keys = {key: value for key, value in job.keys.items() if value not in ([], {}, "")}
    if problems := [*job.problems, *_objections(job, keys)]:
        raise BadInput(problems)
    name = re.sub(r"[^\w.-]+", "-", recipe.name, flags=re.ASCII).strip("_.-")[:63] or "imported"
    return block_of(name, keys, map(masked, job.notes))


def _converted(
    recipe: Recipe, workers: Sequence[str], mods: Path | None, listen: str
) -> Conversion:
    template = Template(recipe.values)
    invocation = invocation_of(recipe, template)
    env = recipe.fields.env | invocation.env
    job = Conversion(recipe, template, RecipeCommand(invocation.words), workers, listen, env=env)
    if not recipe.fields.command.strip():
        job.note("The recipe has no `command`, so each of its `defaults` became a flag.")
    drop_hub_token(job)
    invocation.runtime.convert(job)
    carry_environment(job)
    carry_image(job, invocation.runtime.image, mods)
    account_for_words(job)
    account_for_keys(job)
    return job


def _objections(job: Conversion, keys: dict[str, object]) -> Iterator[Problem]:
    """What the spec and the engine would say of the service, placed in the recipe."""
    recipe = job.recipe
    for key in "model", "draft", "alias", "image":
        if holds_secret(str(keys.get(key))):
            yield recipe.problem(f"the service's `{key}` would hold a secret", "remove it")
    command = recipe.document.locate(("command",))
    places = {key: Element(None, replace(command, key=f"the service's `{key}`")) for key in keys}
    places["env"] = recipe.document.entries.get("env", recipe.document)
    document = replace(recipe.document, value=places)
    try:
        # A refused model has been reported, and must not hide the other faults.
        service = Service.model_validate({"model": "refused/model"} | keys)
    except ValidationError as error:
        yield from explain(error, Service, document)
        return
    for fault in check_service(service):
        fix = f"remove it from the recipe, and import again. In a service: {fault.fix}"
        yield Problem(document.locate(fault.at), fault.cause, fix)
