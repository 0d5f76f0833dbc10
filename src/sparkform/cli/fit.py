"""The verb that shows which of a repository's quants fit, and how many people each would serve."""

import json
import os
import re
from argparse import Namespace
from pathlib import Path
from textwrap import indent

import yaml
from pydantic import ValidationError

from sparkform.agent.system import format_size
from sparkform.cli.exits import FAILED
from sparkform.cli.select_service import selected
from sparkform.cli.tables import table
from sparkform.fleet.fit import Fit, fit_on, task_of
from sparkform.fleet.node import Node
from sparkform.fleet.prepare import load, nodes_of, pin
from sparkform.lock.gguf_names import bits_of, quant_of
from sparkform.lock.hub import pin_quants
from sparkform.lock.pins import Lock, ModelPin
from sparkform.runtime.width import show
from sparkform.spec import BadInput, Fleet, Host, Model, find_inventory
from sparkform.spec.document import Element
from sparkform.spec.explain import explain
from sparkform.spec.problems import Invalid, Place
from sparkform.starter.folder import MODELS

_STOCK = "a stock Spark"
# Generation is as fast as the weights are small, and below this answers grow clearly worse.
_USUAL_BITS = 4


def fit(options: Namespace) -> int:
    nodes = _nodes(options)
    model = _model(options.repository, nodes[0].spec)
    try:
        pins = dict(sorted(pin_quants(model, nodes[0].spec.hub).items(), key=lambda p: p[1].size))
    except Invalid as error:
        raise BadInput.at(Place(key=options.repository), error.cause, error.fix) from None
    name = _service_name(model, nodes)
    fits = {n.name: {m: fit_on(n, name, m, pinned) for m, pinned in pins.items()} for n in nodes}
    chosen = _choice(pins, [m for m in pins if any(found[m].sizes for found in fits.values())])
    if options.json:
        hosts = {
            h: [_as_json(m, pins[m], f) for m, f in found.items()] for h, found in fits.items()
        }
        print(json.dumps({"hosts": hosts, "suggested": chosen and _written(chosen)}, indent=2))
        return 0 if chosen else FAILED
    alike: dict[str, list[str]] = {}
    for node in nodes:
        rows = [_row(m, pins[m], found) for m, found in fits[node.name].items()]
        text = table(rows, ["quant", "size", "people at once", "tokens each", "note"])
        alike.setdefault(text, []).append(node.name)
    for text, names in alike.items():
        show(f"{model.repo} on {', '.join(names)}:", text, "")
    if not chosen:
        show("None fits. Park another service, or divide the model among Sparks with `workers`.")
        return FAILED
    keys = {"model": _written(chosen)} | (
        {"task": "embed"} if task_of(pins[chosen]) != "chat" else {}
    )
    where = [host for host, found in fits.items() if found[chosen].sizes and host != _STOCK]
    show(f"To serve it, add this under {' or '.join(where) or 'a host'} in your inventory:")
    print(indent(yaml.safe_dump({"services": {name: keys}}, sort_keys=False), "    "), end="")
    return 0


def _nodes(options: Namespace) -> list[Node]:
    named = options.inventory or os.environ.get("SPARKFORM_INVENTORY")
    if named or Path("inventories").is_dir():
        fleet = load(find_inventory(options.inventory))
        return selected(nodes_of(fleet, pin(fleet)), options.limit)
    stock = Host.model_validate({"address": "spark.local", "models": MODELS})
    return nodes_of(Fleet({_STOCK: stock}), Lock())


def _model(word: str, host: Host) -> Model:
    try:
        model = host.models.get(word) or Model.model_validate(word)
    except ValidationError as error:
        raise BadInput(explain(error, Model, Element(None, Place(key=word)))) from None
    if not model.repo:
        raise BadInput.at(Place(key=word), "is not on the Hub", "name a repository, as org/repo")
    return model


def _service_name(model: Model, nodes: list[Node]) -> str:
    words = re.findall(r"[a-z0-9]+", str(model.repo).partition("/")[2].lower())
    name = "-".join(word for word in words if word != "gguf")[:32].strip("-") or "model"
    hosts = nodes[0].fleet.hosts.values()
    while any(name in (*host.services, *host.apps) for host in hosts):
        name += "-2"
    return name


def _choice(pins: dict[Model, ModelPin], fitting: list[Model]) -> Model | None:
    """Take the smallest with the usual bits or more, or else the largest that fits."""
    usual = (m for m in fitting if bits_of(quant_of(pins[m].files[0].name)) >= _USUAL_BITS)
    return next(usual, fitting[-1] if fitting else None)


def _written(model: Model) -> object:
    if model.revision == "main" and not model.files:
        return str(model)
    return model.model_dump(mode="json", exclude_defaults=True)


def _row(model: Model, pinned: ModelPin, found: Fit) -> list[str]:
    label = model.quant or ",".join(model.files) or quant_of(pinned.files[0].name)
    if not (sizes := found.sizes):
        cause = found.refusal or f"lacks {format_size(found.lack)}"
        return [label, format_size(pinned.size), "-", "-", cause]
    note = f"shrinks {', '.join(found.shrinks)}" if found.shrinks else "-"
    return [label, format_size(pinned.size), str(sizes.slots), f"{sizes.context:,}", note]


def _as_json(model: Model, pinned: ModelPin, found: Fit) -> dict[str, object]:
    sizes = found.sizes._asdict() if found.sizes else None
    return {"model": _written(model), "size": pinned.size} | vars(found) | {"sizes": sizes}
