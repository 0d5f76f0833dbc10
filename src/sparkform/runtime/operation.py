"""How an operation states its changes, refuses a host, and hands a value to a later one."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from pyinfra import logger
from pyinfra.api import Host, State
from pyinfra.api import operation as pyinfra_operation
from pyinfra.api.command import PyinfraCommand

from sparkform.fleet.node import Node
from sparkform.fleet.plan import Plan, Step
from sparkform.lock.file import write_lock
from sparkform.runtime import jobs
from sparkform.runtime import pyinfra_internals as internals
from sparkform.runtime.remote import here
from sparkform.runtime.run import REFUSALS, current_run
from sparkform.spec import BadInput

P = ParamSpec("P")
T = TypeVar("T")


class Change(PyinfraCommand):
    """Something to do on a host. Its lines say what, in a plan and as it is done."""

    def __init__(
        self, action: Callable[[], object], *lines: str, download: int = 0, down: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.action, self.lines, self.download, self.down = action, lines, download, down
        self.gone: Sequence[str] = ()

    @classmethod
    def of(cls, step: Step, action: Callable[[], object]) -> "Change":
        change = cls(action, *step.lines, down=step.down)
        change.gone = step.gone
        return change

    def __repr__(self) -> str:
        return f"Change({'; '.join(self.lines)})"

    def execute(self, state: State, host: Host, connector_arguments: Any) -> bool:
        here().say("\n".join(self.lines))
        try:
            self.action()
        except REFUSALS as refusal:
            _report(refusal)
            return False
        return True


Changes = Generator[Change, None, T]


@dataclass(frozen=True)
class Result(Generic[T]):
    """What an operation returned on each host. A later one takes it as an argument."""

    operation: str

    @property
    def by_host(self) -> dict[str, T]:
        return current_run().phase.results[self.operation]

    @property
    def own(self) -> T:
        return self.by_host[here().name]


def converging(
    compare: Callable[Concatenate[Node, P], Changes[T]],
) -> Callable[Concatenate[str, Node, P], Result[T]]:
    """Make an operation that puts the fleet's pins to use, and so writes its lock file first."""

    def pinning(node: Node, /, *args: P.args, **kwargs: P.kwargs) -> Changes[T]:
        if (run := current_run()).lock_is_due and run.state.is_executing:
            write_lock(node.fleet.inventory, node.lock)
            run.lock_is_due = False
        return compare(node, *args, **kwargs)

    return operation(pinning)


def operation(
    compare: Callable[Concatenate[Node, P], Changes[T]],
) -> Callable[Concatenate[str, Node, P], Result[T]]:
    """Make a pyinfra operation, which takes its name first, of a function that yields changes."""

    def add(name: str, node: Node, /, *args: P.args, **kwargs: P.kwargs) -> Result[T]:
        meta = _commands(name=name, node=node, compare=lambda n: compare(n, *args, **kwargs))
        current_run().own_operations.add(internals.id_of(meta))
        here().has_operations = True
        return Result(internals.id_of(meta))

    return add


def carry_out(plan: Plan) -> Changes[None]:
    """Say what a plan has to say, refuse the host for its problems, and yield its steps."""
    remote = here()
    for note in plan.notes:
        remote.note(note)
    for warning in plan.warnings:
        remote.warn(warning)
    if unset := ", ".join(dict.fromkeys(plan.unset)):
        remote.warn(f"not set here, so each host keeps its value: {unset}", is_of_the_fleet=True)
    if plan.problems:
        raise BadInput(plan.problems)
    for name in plan.wait_for:
        line = f"wait for the {name} job that another run started"
        yield Change(partial(jobs.outwait, remote, name), line)
    for step in plan.steps:
        yield Change.of(step, partial(jobs.perform, remote, step.request))


@contextmanager
def unplanned() -> Iterator[None]:
    """Leave out of a plan the operations that will meet another host than today's."""
    was_planned, here().is_planned = here().is_planned, False
    try:
        yield
    finally:
        here().is_planned = was_planned


def refuse_now(refusal: Exception) -> None:
    """Fail the host while planning, where a failing command would show as a mere change."""
    _report(refusal)
    current_run().state.fail_hosts({here().host})


@pyinfra_operation()
def _commands(node: Node, compare: Callable[[Node], Changes[Any]]) -> Changes[None]:
    run, remote = current_run(), here()
    step, changes = str(internals.present_operation(remote.host)), []
    if remote.host in run.state.failed_hosts or not remote.is_planned:
        return
    try:
        lock = run.phase.adopted_lock
        found = compare(replace(node, lock=lock) if lock else node)
        while True:
            changes.append(next(found))
    except StopIteration as end:
        run.phase.results[step][node.name] = end.value
    except REFUSALS as refusal:
        if not run.state.is_executing:
            return refuse_now(refusal)
        changes = [Change(partial(_raise, refusal))]
    lines = run.phase.changes[node.name, step] = [line for c in changes for line in c.lines]
    if not run.state.is_executing:
        remote.say("\n".join(f"will {line}" for line in lines))
    report = run.report(node.name)
    report.download += sum(change.download for change in changes)
    report.down += [service for change in changes for service in (*change.down, *change.gone)]
    report.gone += [service for change in changes for service in change.gone]
    yield from changes


def _raise(refusal: Exception) -> None:
    raise refusal


def _report(refusal: Exception) -> None:
    current_run().failures.setdefault(here().name, []).append(str(refusal))
    here().say(str(refusal), logger.error)
