"""Turn a fleet's files into a pyinfra inventory. What they alone show wrong is refused here."""

import atexit
import os
import sys
from pathlib import Path
from typing import Any

import click
from pyinfra.connectors.sshuserclient.client import get_ssh_config
from pyinfra.context import ctx_state

from sparkform.lock.pins import Lock
from sparkform.operations.connecting import follow_routes
from sparkform.operations.report import REPORT_VARIABLE, write_report
from sparkform.operations.run import DATA_KEY, current_run
from sparkform.operations.shortcuts import take_shortcuts
from sparkform.operations.voice import set_voice
from sparkform.spec import BadInput, find_inventory
from sparkform.spec.host import LOCAL
from sparkform.spec.problems import Place
from sparkform.target.node import Node
from sparkform.target.prepare import is_locked, load, nodes_of, prepare
from sparkform.target.secrets import check_secrets

Groups = dict[str, list[Any]]


def load_inventory(
    folder: str | Path = ".", inventory: str | Path | None = None, *, pinned: bool = True
) -> Groups:
    """pyinfra's groups, for `globals().update(...)` in an inventory file.

    `folder` is the fleet folder, or a file in it. With `pinned` off, nothing is resolved or
    budgeted, and the hosts are fit only for `destroy`.
    """
    folder = Path(folder).absolute()
    try:
        _refuse_unordered_runs()
        fleet = load(find_inventory(inventory, folder.parent if folder.is_file() else folder))
        nodes = prepare(fleet) if pinned else nodes_of(fleet, Lock())
        check_secrets(fleet, only_logins=not pinned)
    except (BadInput, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
    if ctx_state.isset():
        current_run().lock_is_due = pinned and not is_locked()
        current_run().stop_on_interrupt()
        take_shortcuts()
        follow_routes(current_run())
        set_voice(current_run())
        if report := os.environ.get(REPORT_VARIABLE):
            atexit.register(write_report, current_run(), Path(report))
    groups: Groups = {"all": [(_pyinfra_name(node), _data(node)) for node in nodes]}
    for node in nodes:
        # pyinfra calls this machine @local, so a group lets --limit use the fleet's name for it.
        own = [node.name] if node.name != _pyinfra_name(node) else []
        for group in {*node.spec.groups, *own} - {"all"}:
            groups.setdefault(group, []).append(_pyinfra_name(node))
    return groups


def _refuse_unordered_runs() -> None:
    context = click.get_current_context(silent=True)
    for flag in ("serial", "no_wait"):
        if context and context.params.get(flag):
            cause = "breaks the barriers that keep hosts in step"
            raise BadInput.at(Place(key=f"--{flag.replace('_', '-')}"), cause, "use --limit")


def _pyinfra_name(node: Node) -> str:
    return LOCAL if node.spec.address == LOCAL else node.name


def _data(node: Node) -> dict[str, object]:
    if node.spec.address == LOCAL:
        return {DATA_KEY: node}
    ssh = node.spec.ssh
    config_file = str(ssh.config.path) if ssh.config else None
    config = get_ssh_config(config_file)
    data = {
        DATA_KEY: node,
        "ssh_hostname": node.spec.address,
        "ssh_user": ssh.user,
        "ssh_port": ssh.port,
        "ssh_key": ssh.key and str(ssh.key.path),
        "ssh_config_file": config_file,
        # pyinfra's default, accept-new, would override a stricter setting in the user's config.
        "ssh_strict_host_key_checking": config
        and config.lookup(node.spec.address).get("stricthostkeychecking"),
    }
    return {key: value for key, value in data.items() if value}
