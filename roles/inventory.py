"""Turn a fleet's files into a pyinfra inventory. What they alone show wrong is refused here."""

import atexit
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from sparkform.agent.bundle import agent_zip
from sparkform.agent.deploy_lock import Claim
from sparkform.fleet.identity import read_identity
from sparkform.fleet.node import Node
from sparkform.fleet.prepare import is_locked, is_set, load, nodes_of, prepare
from sparkform.fleet.secrets import check_secrets
from sparkform.lock.pins import Lock
from sparkform.runtime import pyinfra_internals as internals
from sparkform.runtime.deploys import follow_deploys
from sparkform.runtime.log_filter import log_no_idle_steps
from sparkform.runtime.run import DATA_KEY, Run, current_run
from sparkform.runtime.width import show
from sparkform.spec import BadInput, find_inventory
from sparkform.spec.host import LOCAL
from sparkform.spec.load import fleet_folder
from sparkform.spec.problems import Place
from sparkform.ssh.connector import connect_through_shells

Groups = dict[str, list[Any]]


def load_inventory(
    folder: str | Path = ".", inventory: str | Path | None = None, *, pinned: bool = True
) -> Groups:
    """Give pyinfra's groups, for `globals().update(...)` in an inventory file.

    `folder` is the fleet folder, or a file in it. With `pinned` off, nothing is resolved or
    budgeted, and the hosts are fit only for `destroy`.
    """
    folder = Path(folder).absolute()
    try:
        _refuse_unordered_runs()
        fleet = load(find_inventory(inventory, folder.parent if folder.is_file() else folder))
        nodes = prepare(fleet) if pinned else nodes_of(fleet, Lock())
        check_secrets(fleet, only_logins=not pinned)
        identity = read_identity(fleet_folder(fleet.inventory))
    except (BadInput, OSError) as error:
        show(str(error), file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
    if internals.current_state():
        run = current_run()
        run.lock_is_due = pinned and not is_locked()
        run.claim = Claim(identity, takes_over=is_set("SPARKFORM_TAKE_OVER"))
        run.stop_on_interrupt()
        if not is_set("SPARKFORM_VERB"):
            _tidy_bare_pyinfra(run)
        connect_through_shells(run, meanwhile=_get_ready)
        follow_deploys(run, fleet_folder(fleet.inventory), _finish_deploy)
        internals.put_every_group_in_all()
        # pyinfra's spinner would write over the bars.
        os.environ.setdefault("PYINFRA_PROGRESS", "off")
    groups: Groups = {"all": [(_pyinfra_name(node), _data(node)) for node in nodes]}
    for node in nodes:
        # pyinfra calls this machine @local, so a group lets --limit use the fleet's name for it.
        own = [node.name] if node.name != _pyinfra_name(node) else []
        for group in {*node.spec.groups, *own} - {"all"}:
            groups.setdefault(group, []).append(_pyinfra_name(node))
    return groups


def _get_ready() -> None:
    """The roles take about as long to import as a login, so nothing here imports one sooner."""
    import_module("sparkform.roles.converge")
    import_module("sparkform.roles.managed_unit")
    agent_zip()


def _finish_deploy(node: Node) -> None:
    from sparkform.roles.managed_unit import finish_deploy

    finish_deploy(node)


def _tidy_bare_pyinfra(run: Run) -> None:
    """Have it end with the URLs, as `sparkform apply` does."""

    def show_endpoints() -> None:
        from sparkform.resources.gateway.operations import one_url
        from sparkform.resources.services.operations import endpoints

        for name, lines in endpoints(run).items():
            if lines:
                show(f"{name}:", *(f"  {line}" for line in lines), file=sys.stderr)
        for line in one_url(run):
            show(line, file=sys.stderr)

    if not internals.cli_option("verbosity"):
        log_no_idle_steps()
    atexit.register(show_endpoints)


def _refuse_unordered_runs() -> None:
    for flag in ("serial", "no_wait"):
        if internals.cli_option(flag):
            cause = "breaks the barriers that keep hosts in step"
            raise BadInput.at(Place(key=f"--{flag.replace('_', '-')}"), cause, "use --limit")


def _pyinfra_name(node: Node) -> str:
    return LOCAL if node.spec.address == LOCAL else node.name


def _data(node: Node) -> dict[str, object]:
    own = {**node.spec.vars, "vars": node.spec.vars, DATA_KEY: node}
    if node.spec.address == LOCAL:
        return own
    ssh = node.spec.ssh
    data = {
        "ssh_hostname": node.spec.address,
        "ssh_user": ssh.user,
        "ssh_port": ssh.port,
        "ssh_key": ssh.key and str(ssh.key.path),
        "ssh_config_file": ssh.config and str(ssh.config.path),
    }
    return own | {key: value for key, value in data.items() if value}
