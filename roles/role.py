"""pyinfra's @deploy, typed so that a role keeps its own signature."""

from collections.abc import Callable
from typing import ParamSpec, cast

from pyinfra.api import deploy

P = ParamSpec("P")


def role(name: str) -> Callable[[Callable[P, None]], Callable[P, None]]:
    return cast(Callable[[Callable[P, None]], Callable[P, None]], deploy(name))
