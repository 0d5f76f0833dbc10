"""Let hosts decide together, from one look at each."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from sparkform.fleet.node import Node
from sparkform.runtime.remote import Remote, here, remote_of
from sparkform.runtime.run import REFUSALS, current_run

T = TypeVar("T")


def read_hosts(
    node: Node, names: Iterable[str], look: Callable[[Node, Remote], T], strict: bool = True
) -> dict[str, T]:
    """Call `look` for this host and for those of `names` that are in the run and can be read.

    Each host is looked at once for the whole operation, before it changes. Unless `strict`,
    this host too is merely left out if it cannot be read.
    """
    run, own = current_run(), here()
    found = {node.name: run.once((look, node.name), lambda: look(node, own))} if strict else {}
    hosts = run.hosts()
    for name in (name for name in names if name in hosts and name not in found):
        with suppress(*REFUSALS):
            peer, remote = node.peer(name), remote_of(hosts[name])
            found[name] = run.once((look, name), partial(look, peer, remote))
    return found
