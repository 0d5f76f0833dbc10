import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Unpack

from pydantic import ValidationError
from pyinfra.api.exceptions import DeployError

from sparkform.agent.paths import USER
from sparkform.fleet.node import Node
from sparkform.resources.guards.operations import set_watch
from sparkform.resources.workloads.managed.desired import ManagedUnit
from sparkform.resources.workloads.managed.operations import (
    declared_on,
    refuse_what_does_not_fit,
    remove_undeclared,
    services_must_shrink,
    switch_unit,
)
from sparkform.roles.converge import converge
from sparkform.runtime.remote import here
from sparkform.runtime.role import Arguments, role
from sparkform.spec import BadInput, Problem, Secret
from sparkform.spec.document import Element
from sparkform.spec.explain import explain
from sparkform.spec.problems import Place

Word = str | int | PathLike[str]


@role(None, is_in_step=False)
def managed_unit(
    node: Node,
    name: str,
    *,
    command: Sequence[Word] | str,
    memory: str | int,
    port: int | str | None = None,
    health: str | None = None,
    env: Mapping[str, Word | Secret] | None = None,
    user: str = USER,
    timeout: int = 60,
    reads: Sequence[Word] | str | PathLike[str] = (),
    **_: Unpack[Arguments],
) -> None:
    """Run a program of your own as sparkform runs a service. docs/library.md has the details."""
    caller = inspect.stack(context=0)[2]
    place, remote = Place(caller.filename, caller.lineno, f"managed_unit {name}"), here()
    words = command if isinstance(command, str) else list(map(str, command))
    variables = {n: v if isinstance(v, Secret | dict) else str(v) for n, v in (env or {}).items()}
    keys: dict[str, object] = {"name": name, "command": words, "memory": memory, "port": port}
    keys |= {"health": health, "env": variables, "user": user, "timeout": timeout}
    keys["reads"] = list(map(str, [reads] if isinstance(reads, str | PathLike) else reads))
    try:
        unit = ManagedUnit.model_validate(keys)
    except ValidationError as error:
        arguments = {k: Element(None, replace(place, key=f"{place.key}: {k}")) for k in keys}
        problems = explain(error, ManagedUnit, Element(arguments, place))
        raise DeployError(str(BadInput(problems))) from None
    if unit.unit in declared_on(remote):
        raise DeployError(str(Problem(place, "is declared twice", "give each its own name")))
    deploy = remote.run.deploy or caller.filename
    set_watch("Install the agent, and watch the host's units", node)
    declared_on(remote)[unit.unit] = unit.version(deploy, {})
    if services_must_shrink(node):
        converge(node)
    switch_unit(f"Start {name}, and roll it back if it does not answer", node, unit, deploy)


def finish_deploy(node: Node) -> None:
    """Runs after an owner's deploy, when all of its units are known and none has changed yet."""
    refuse_what_does_not_fit(node)
    has_roles = here().has_operations
    remove_undeclared("Remove units that the deploy no longer declares", node, has_roles)
