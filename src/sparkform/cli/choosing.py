"""Find the service that a command line names."""

from argparse import Namespace

from sparkform.cli.offline import selected
from sparkform.lock.file import read_lock
from sparkform.spec import BadInput, find_inventory
from sparkform.spec.problems import Place, suggest
from sparkform.target.node import Member
from sparkform.target.prepare import load, nodes_of


def services_named(word: str, options: Namespace) -> list[Member]:
    """The head of each service called SERVICE, or HOST/SERVICE. The Hub is not asked."""
    fleet = load(find_inventory(options.inventory))
    nodes = selected(nodes_of(fleet, read_lock(fleet.inventory)), options.limit)
    heads = [Member(node, node.name, name) for node in nodes for name in node.spec.services]
    if found := [head for head in heads if word in (head.name, head.group_key)]:
        return found
    known = [head.group_key if "/" in word else head.name for head in heads]
    fix = suggest(word, known) if known else "add one under `services`, or widen --limit"
    raise BadInput.at(Place(), f"no service is named `{word}`", fix)


def service_named(word: str, options: Namespace) -> Member:
    first, *others = found = services_named(word, options)
    if others:
        fix = f"name one: {', '.join(head.group_key for head in found)}"
        raise BadInput.at(Place(), f"{len(found)} hosts serve `{word}`", fix)
    if not first.service.enabled:
        fix = "set `enabled: true`, and run `sparkform apply`"
        raise BadInput.at(Place(), f"`{word}` is parked", fix)
    return first
