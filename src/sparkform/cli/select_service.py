"""Find the hosts and the service that a command line names."""

from argparse import Namespace

from sparkform.fleet.node import Member, Node
from sparkform.fleet.prepare import load, nodes_of
from sparkform.lock.file import read_lock
from sparkform.resources.workloads.apps.desired import HostedApp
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


def services_named(word: str, nodes: list[Node]) -> list[Member]:
    """Find the head of each service called SERVICE, or HOST/SERVICE."""
    heads = [Member(node, node.name, name) for node in nodes for name in node.spec.services]
    if found := [head for head in heads if word in (head.name, head.group_key)]:
        return found
    known = [head.group_key if "/" in word else head.name for head in heads]
    known += [name for node in nodes for name in node.spec.apps if name != word]
    fix = suggest(word, known) if known else "add one under `services`, or widen --limit"
    raise BadInput.at(Place(), f"no service is named `{word}`", fix)


def apps_named(word: str, nodes: list[Node]) -> list[HostedApp]:
    """Find each app called NAME, or HOST/NAME."""
    host, _, name = word.rpartition("/")
    return [HostedApp(n, name) for n in nodes if name in n.spec.apps and host in ("", n.name)]


def gateways_named(word: str, nodes: list[Node]) -> list[Node]:
    """Find the hosts that `gateway` or HOST/gateway names, unless a service has that name."""
    host, _, name = word.rpartition("/")
    named = [node for node in nodes if name == "gateway" and host in ("", node.name)]
    is_taken = any(name in node.spec.services for node in named)
    return [node for node in named if node.spec.gateway and not is_taken]


def service_named(word: str, options: Namespace) -> Member:
    first, *others = found = services_named(word, selected_nodes(options))
    if others:
        fix = f"name one: {', '.join(head.group_key for head in found)}"
        raise BadInput.at(Place(), f"{len(found)} hosts serve `{word}`", fix)
    if not first.service.enabled:
        fix = "set `enabled: true`, and run `sparkform apply`"
        raise BadInput.at(Place(), f"`{word}` is parked", fix)
    return first
