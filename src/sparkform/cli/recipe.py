"""The verb that turns a recipe into a service: import."""

import re
from argparse import Namespace
from pathlib import Path

from sparkform.recipes import import_recipe
from sparkform.spec import BadInput
from sparkform.spec.problems import Place


def print_service(options: Namespace) -> int:
    mods = Path(options.mods) if options.mods else None
    if options.listen not in ("localhost", "lan"):
        cause = f"a service cannot listen on {options.listen!a}"
        raise BadInput.at(Place(key="--listen"), cause, "write localhost or lan")
    workers = _workers(options.workers or [])
    print(import_recipe(Path(options.recipe), workers, mods, options.listen), end="")
    return 0


def _workers(lists: list[str]) -> list[str]:
    names = [name.strip() for entry in lists for name in entry.split(",") if name.strip()]
    for index, name in enumerate(names):
        if name in names[:index] or not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            cause = f"{name!a} is {'named twice' if name in names[:index] else 'no host name'}"
            fix = "name each further host once, as the inventory does"
            raise BadInput.at(Place(key="--workers"), cause, fix)
    return names
