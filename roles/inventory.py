"""Turn a fleet's files into a pyinfra inventory. What they alone show wrong is refused here."""

import atexit
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import pyinfra

from sparkform.agent.deploy_lock import Requester
from sparkform.fleet.identity import read_identity
from sparkform.fleet.node import Node
from sparkform.fleet.prepare import checked, is_locked, is_set, load, nodes_of, prepare
from sparkform.fleet.secrets import check_secrets
from sparkform.lock.pins import Lock
from sparkform.resources.gateway.operations import one_url
from sparkform.resources.workloads.operations import endpoints
from sparkform.roles.managed_unit import finish_deploy
from sparkform.runtime import pyinfra_internals as internals
from sparkform.runtime.deploys import follow_deploys
from sparkform.runtime.log_filter import log_no_idle_steps
from sparkform.runtime.run import DATA_KEY, Run, current_run
from sparkform.runtime.width import show
from sparkform.spec import BadInput, Fleet, find_inventory
from sparkform.spec.host import LOCAL
from sparkform.spec.load import fleet_folder
from sparkform.ssh.connector import connect_through_shells

Groups = dict[str, list[Any]]


def load_inventory(
    folder: str | Path = ".", inventory: str | Path | Fleet | None = None, *, pinned: bool = True
) -> Groups:
    """Give pyinfra's groups, for `globals().update(...)` in an inventory file.

    `folder` is the fleet folder, or a file in it. `inventory` names a YAML file, or is a fleet
    that was built in Python. With `pinned` off, nothing is resolved or budgeted, and the hosts are
    fit only for `destroy`.
    """
    folder = given.parent if (given := Path(folder).absolute()).is_file() else given
    if pyinfra.is_cli and not is_set("SPARKFORM_VERB"):
        # pyinfra's own handler exits 0.
        signal.signal(signal.SIGINT, lambda *_: _end("The run was cut short. Run it again.", 1))
    try:
        if isinstance(inventory, Fleet):
            fleet = checked(replace(inventory, inventory=folder / inventory.inventory))
        else:
            fleet = load(find_inventory(inventory, folder))
        nodes = prepare(fleet) if pinned else nodes_of(fleet, Lock())
        check_secrets(fleet, only_logins=not pinned)
        identity = read_identity(fleet_folder(fleet.inventory))
    except (BadInput, OSError) as error:
        _end(str(error), 2 if isinstance(error, BadInput) else 1)
    if internals.current_state():
        run = current_run()
        run.lock_is_due = pinned and not is_locked()
        run.requester = Requester(
            identity, is_set("SPARKFORM_TAKE_OVER"), overwrites=is_set("SPARKFORM_OVERWRITE")
        )
        run.forgotten = os.environ.get("SPARKFORM_FORGET", "").replace(",", " ").split()
        internals.fail_at_the_end(lambda: bool(_old_keys(run) and run.serving))
        run.accepted_data = os.environ.get("SPARKFORM_ACCEPT_DATA", "").split(",")
        flags = (flag for flag in ("serial", "no_wait") if internals.cli_option(flag))
        run.unordered_flag = next((f"--{flag.replace('_', '-')}" for flag in flags), "")
        run.stop_on_interrupt()
        if not is_set("SPARKFORM_VERB"):
            _tidy_bare_pyinfra(run)
        connect_through_shells(run)
        follow_deploys(run, fleet_folder(fleet.inventory), finish_deploy)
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


def _old_keys(run: Run) -> list[str]:
    return run.old_keys if run.state.is_executing else []


def _end(cause: str, status: int) -> NoReturn:
    show(cause, file=sys.stderr)
    sys.exit(status)


def _tidy_bare_pyinfra(run: Run) -> None:
    """Have it refuse an empty run, and end with the URLs, as `sparkform apply` does."""

    def refuse_no_hosts() -> None:
        if internals.limit_matches_nothing(run.state):
            names = ", ".join(host.name for host in run.state.inventory)
            _end(f"--limit: no host is left to run on\n  fix: name a group, or one of {names}", 2)

    def show_endpoints() -> None:
        for name, lines in endpoints(run).items():
            if lines:
                show(f"{name}:", *(f"  {line}" for line in lines), file=sys.stderr)
        for line in (*one_url(run), *_old_keys(run)):
            show(line, file=sys.stderr)

    if not internals.cli_option("verbosity"):
        log_no_idle_steps()
    internals.when_hosts_exist(run.state, refuse_no_hosts)
    atexit.register(show_endpoints)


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
