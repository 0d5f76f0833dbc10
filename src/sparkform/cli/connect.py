"""The verb that prints a client's settings for the fleet."""

import sys
from argparse import Namespace

from sparkform.cli.select_service import selected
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


def _hostname(node: Node) -> str:
    """Its address may be only a name in the owner's SSH config."""
    return Route(node.spec.address, node.spec.ssh).setting("hostname")
