"""A role is a pyinfra deploy: it takes global arguments, and a handler can follow what it did."""

import inspect
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec

from pyinfra.api.exceptions import DeployError
from pyinfra.api.operation import OperationMeta

from sparkform.runtime import pyinfra_internals as internals
from sparkform.runtime.lockstep import note_call
from sparkform.runtime.operation import unplanned
from sparkform.runtime.pyinfra_internals import Condition, ConnectorArguments
from sparkform.runtime.remote import here
from sparkform.runtime.run import current_run, node_of
from sparkform.runtime.width import show

P = ParamSpec("P")
_OUT_OF_STEP = "breaks the barriers that keep hosts in step"
_GOES_ON = "would go on with a host that was refused"
_REFUSED = {"_serial": _OUT_OF_STEP, "_run_once": _OUT_OF_STEP}
_REFUSED |= {"_ignore_errors": _GOES_ON, "_continue_on_error": _GOES_ON}


class Arguments(ConnectorArguments, total=False):
    """pyinfra's global arguments, as a role takes them."""

    _if: Condition | list[Condition] | None
    _parallel: int


@dataclass(frozen=True)
class RoleResult:
    """The operations that one call of a role added for a host."""

    operations: list[OperationMeta]

    def did_change(self) -> bool:
        return any(operation.did_change() for operation in self.operations)

    def did_not_change(self) -> bool:
        return not self.did_change()


def role(
    title: str | None, *, is_in_step: bool = True
) -> Callable[[Callable[P, None]], Callable[P, RoleResult]]:
    """`title` heads its operations' names. `is_in_step` has all hosts call it from one line."""

    def decorate(steps: Callable[P, None]) -> Callable[P, RoleResult]:
        own = inspect.signature(steps).parameters

        @wraps(steps)
        def call(*args: P.args, **kwargs: P.kwargs) -> RoleResult:
            given: dict[str, Any] = {key: kwargs.pop(key) for key in kwargs.keys() - own.keys()}
            _refuse(steps.__name__, given)
            if is_in_step:
                note_call(steps.__name__)
            host = internals.current_host()
            before = len(list(internals.operations_of(host)))
            with internals.as_deploy(host, given.get("name", title), given) as (holds, password):
                if password and node_of(host):
                    here().sudo_password = password
                with nullcontext() if holds or not node_of(host) else unplanned():
                    steps(*args, **kwargs)
            return RoleResult([one.meta for one in internals.operations_of(host)][before:])

        return call

    return decorate


def _refuse(role: str, given: dict[str, Any]) -> None:
    if flag := current_run().unordered_flag:
        show(f"{flag}: {_OUT_OF_STEP}\n  fix: use --limit", file=sys.stderr)
        sys.exit(2)
    for key, value in given.items():
        if key not in internals.GLOBAL_ARGUMENTS:
            raise TypeError(f"{role}() got an unexpected keyword argument {key!r}")
        if value and key in _REFUSED:
            raise DeployError(f"{role}: `{key}` {_REFUSED[key]}\n  fix: remove it")
