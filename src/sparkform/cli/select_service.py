"""Find the hosts and the service that a command line names."""

from argparse import Namespace
from collections.abc import Callable

from sparkform.fleet.node import Member, Node
from sparkform.fleet.prepare import load, nodes_of
from sparkform.fleet.workload import Workload
from sparkform.lock.file import read_lock
from sparkform.spec import BadInput, find_inventory
from sparkform.spec.problems import Place, suggest


def selected(nodes: list[Node], limit: list[str] | None, is_removal: bool = False) -> list[Node]:
    """Give those that `limit` names, by themselves or by a group."""
    names = [name for entry in limit or () for name in entry.split(",")]
    known = {name for node in nodes for name in (node.name, *node.spec.groups)}
    if unknown := [name for name in names if name not in known]:
        cause = f"no host or group is named `{unknown[0]}`"
        # A near name would be that of a host which is meant to stay.
        fix = "check the name; if the host has left the inventory, put its entry back first"
        raise BadInput.at(
            Place(key="--limit"), cause, fix if is_removal else suggest(unknown[0], sorted(known))
        )
    return [n for n in nodes if not names or {n.name, *n.spec.groups}.intersection(names)]


def selected_nodes(options: Namespace) -> list[Node]:
    """The Hub is not asked."""
    fleet = load(find_inventory(options.inventory))
    return selected(nodes_of(fleet, read_lock(fleet.inventory)), options.limit)


def workloads_named(word: str, nodes: list[Node]) -> list[Workload]:
    """Find each that is called NAME, or HOST/NAME. A service may have the gateway's name."""
    named = [one for node in nodes for one in node.declared if not one.is_worker]
    if found := [one for one in named if word in (one.name, full_name(one))]:
        return [one for one in found if not one.is_essential] or found
    known = [full_name(one) if "/" in word else one.name for one in named]
    fix = suggest(word, known) if known else "add one under `services`, or widen --limit"
    raise BadInput.at(Place(), f"no service is named `{word}`", fix)


def workload_named(
    word: str,
    options: Namespace,
    find: Callable[[str, list[Node]], list[Workload]] = workloads_named,
) -> Workload:
    first, *others = found = find(word, selected_nodes(options))
    if others and not first.is_essential:
        fix = f"name one: {', '.join(map(full_name, found))}"
        raise BadInput.at(Place(), f"{len(found)} hosts serve `{word}`", fix)
    if not first.is_enabled:
        fix = "set `enabled: true`, and run `sparkform apply`"
        raise BadInput.at(Place(), f"`{word}` is parked", fix)
    return first


def service_named(word: str, options: Namespace) -> Member:
    if not isinstance(found := workload_named(word, options), Member):
        raise BadInput.at(Place(), f"`{word}` serves no model", "name one of the `services`")
    return found


def full_name(workload: Workload) -> str:
    return f"{workload.node.name}/{workload.name}"
