"""A recipe's variables."""

import re

from sparkform.recipes.conversion import Conversion
from sparkform.recipes.secrets import holds_secret
from sparkform.recipes.template import substituted
from sparkform.spec.secret_signs import is_secret, names_secret

_FIELD = re.compile(r"\{(config|launch)\.(\w+)\}")
_REFERENCE = re.compile(r"\$\{?([A-Za-z_]\w*)\}?", re.ASCII)


def carry_environment(job: Conversion) -> None:
    env: dict[str, object] = {}
    for name, written in job.env.items():
        value = _expanded(job, name, written)
        reference = _REFERENCE.fullmatch(value)
        if is_secret(name, value) or holds_secret(value) or (reference and names_secret(name)):
            variable = reference[1] if reference else name
            env[name] = {"env": variable}
            job.note(f"{name} is a secret, so it is read from ${variable} on the controller.")
        elif _REFERENCE.search(value) and job.recipe.fields.is_eugrs:
            cause = "expands a variable inside the container, where sparkform runs no shell for it"
            job.refuse(cause, "write the value out", "env", name)
        else:
            env[name] = value
            if _REFERENCE.search(value):
                job.note(f"The `$` in {name} stays text. {{env: NAME}} reads the controller's.")
    job.keys["env"] = env


def _expanded(job: Conversion, name: str, value: str) -> str:
    def meaning(field: re.Match[str]) -> str:
        if field[1] == "config" and (found := job.default(field[2])) is not None:
            return found
        lack = "is not in `defaults`" if field[1] == "config" else "is known only to sparkrun"
        job.refuse(f"`{field[0]}` {lack}", "write the value out", "env", name)
        return ""

    return substituted(_FIELD, value, meaning)
