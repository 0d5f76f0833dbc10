"""The verbs that print another program's settings for the fleet: connect and monitoring."""

import sys
from argparse import Namespace

from sparkform.cli.select_service import selected, selected_nodes
from sparkform.clients import prometheus
from sparkform.clients.endpoint import endpoint_of
from sparkform.clients.settings import CLIENTS, KEY
from sparkform.fleet.node import Node
from sparkform.fleet.prepare import load, prepare
from sparkform.runtime.width import show
from sparkform.spec import BadInput, find_inventory
from sparkform.spec.problems import Place, suggest
from sparkform.ssh.route import Route

_OTHER_NAMES = {"claude": "claude-code", "claudecode": "claude-code", "open-code": "opencode"}


def connect(options: Namespace) -> int:
    word = "-".join(options.client.lower().replace("_", " ").split())
    if not (client := CLIENTS.get(_OTHER_NAMES.get(word, word))):
        fix = suggest(word, CLIENTS, f"name one of {', '.join(CLIENTS)}")
        raise BadInput.at(Place(), f"no client is named `{options.client}`", fix)
    nodes = selected(prepare(load(find_inventory(options.inventory))), options.limit)
    endpoint, tunnel = endpoint_of(nodes, options.model, _hostname)
    steps = [f"Keep `sparkform tunnel {tunnel}` running."] if tunnel else []
    steps += [f"Set {KEY} to your key."] if endpoint.needs_key else []
    # Apart from the settings, so that those can be sent to a file.
    show(" ".join([*steps, client.place]), "", file=sys.stderr)
    print(client.settings(endpoint))
    return 0


def monitoring(options: Namespace) -> int:
    parts = {}
    if options.part != "rules":
        gateway, is_beside = prometheus.gateway_for(nodes := selected_nodes(options))
        parts["prometheus.yml"] = prometheus.settings(gateway, is_beside, _hostname)
        steps = [f"Put a key in {prometheus.KEY_FILE}."] if gateway.spec.named_keys else []
        if not (is_beside or gateway.is_reachable):
            steps += [f"Keep `sparkform tunnel {gateway.node.name}/gateway` running."]
        if unseen := [node.name for node in nodes if not node.spec.gateway]:
            steps += [f"Give {', '.join(unseen)} a `gateway`, or there are no metrics from there."]
        for step in steps:
            show(step, file=sys.stderr)
    if options.part != "scrape":
        parts[prometheus.RULES_FILE] = prometheus.rules()
    print(*(f"# {name}\n{text}" for name, text in parts.items()), sep="---\n", end="")
    return 0


def _hostname(node: Node) -> str:
    """Its address may be only a name in the owner's SSH config."""
    return Route(node.spec.address, node.spec.ssh).setting("hostname")
