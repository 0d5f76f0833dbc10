"""Follow each deploy file from its start to its end, or to its crash."""

from collections.abc import Callable
from pathlib import Path
from traceback import extract_tb

from pyinfra import logger
from pyinfra.api.exceptions import DeployError

from sparkform.fleet.node import Node
from sparkform.runtime import pyinfra_internals as internals
from sparkform.runtime.lockstep import out_of_step
from sparkform.runtime.run import NotInFleet, Run, node_of

_NOT_OWNERS = "sparkform", "exec"


def follow_deploys(run: Run, folder: Path, at_the_end: Callable[[Node], None]) -> None:
    """Call `at_the_end` for each host of the fleet that has been through the owner's deploys."""
    words = internals.cli_option("operations") or ()
    # Otherwise they are a function and its arguments.
    words = words if all(word.endswith(".py") for word in words) else words[:1]
    run.deploys = [_identity(word, folder) for word in words]

    def follow(deploy: Callable[[], None], name: str) -> None:
        host = internals.current_host()
        run.deploy = _identity(name, folder) if name.endswith(".py") else run.deploys[0]
        try:
            deploy()
        except NotInFleet:
            logger.warning(f"{host.print_prefix}skips the rest of {name}: it is not in the fleet")
        except (Exception, SystemExit) as error:
            run.crash = _describe(internals.unwrapped(error), name)
            raise
        if run.deploy == run.deploys[-1]:
            is_owners = run.deploy.endswith(".py") or run.deploy.split(".")[0] not in _NOT_OWNERS
            if (node := node_of(host)) and is_owners:
                at_the_end(node)
            internals.foresee(host)
            run.prepared.add(host)
            if fault := run.is_prepared() and out_of_step(run.calls):
                run.crash = fault
                raise DeployError(fault)

    internals.wrap_deploys(follow)


def _identity(word: str, folder: Path) -> str:
    """Name a deploy in the same way in every clone of the fleet folder."""
    if not word.endswith(".py"):
        return word
    path, folder = Path(word).resolve(), folder.resolve()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _describe(error: BaseException, file: str) -> str:
    lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == file]
    place = f"{Path(file).name}:{lines[-1]}" if lines else Path(file).name
    return f"{place} crashed: {type(error).__name__}: {error}"
