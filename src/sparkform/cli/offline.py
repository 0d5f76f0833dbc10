"""The verbs that touch no host: check, lock and render."""

import json
from argparse import Namespace
from collections.abc import Iterator

from sparkform.agent.paths import UNITS
from sparkform.agent.system import format_size
from sparkform.cli.select_service import selected
from sparkform.fleet.advice import notes
from sparkform.fleet.budget import GATEWAY, Budget, budget_of
from sparkform.fleet.certificates import expired, expiring
from sparkform.fleet.identity import ID_FILE, ensure_identity, read_identity
from sparkform.fleet.node import Node
from sparkform.fleet.prepare import budget_problems, load, nodes_of, pin, prepare
from sparkform.fleet.unignored import unignored_secrets
from sparkform.lock.entries import lock_of
from sparkform.lock.file import lock_path, read_entries, write_lock
from sparkform.lock.pins import Lock
from sparkform.resources.guards.desired import guard_files
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.machine.system.desired import settings_of
from sparkform.resources.machine.system.host.settings import files_of
from sparkform.resources.workloads.kind import Locality, kind_of
from sparkform.runtime.width import show
from sparkform.spec import BadInput, find_inventory
from sparkform.spec.load import fleet_folder


def check(options: Namespace) -> int:
    fleet = load(find_inventory(options.inventory))
    read_identity(fleet_folder(fleet.inventory))
    nodes = nodes_of(fleet, pin(fleet, locked=options.locked))
    budgets = {node: budget_of(node) for node in nodes}
    if options.json:
        hosts = {node.name: _as_json(node, budget) for node, budget in budgets.items()}
        print(json.dumps({"hosts": hosts}, indent=2))
    else:
        for node, budget in budgets.items():
            if budget.fits:
                show(*_describe(node, budget), "")
    if problems := [*budget_problems(nodes), *expired(fleet), *unignored_secrets(fleet)]:
        raise BadInput(problems)
    if not options.json:
        show(f"{fleet.inventory.name} is valid, and fits.")
    return 0


def lock(options: Namespace) -> int:
    fleet = load(find_inventory(options.inventory))
    before = _pins(lock_of(read_entries(fleet.inventory)[0]))
    after = pin(fleet, upgrade=options.upgrade, mend=True)
    changed = write_lock(fleet.inventory, after, mend=True)
    if ensure_identity(fleet_folder(fleet.inventory)) and not options.json:
        show(f"{ID_FILE} is written. Commit it: hosts know this fleet by it.")
    now = _pins(after)
    changes = {k: (before.get(k), now.get(k)) for k in before | now if before.get(k) != now.get(k)}
    if options.json:
        print(json.dumps({key: {"old": old, "new": new} for key, (old, new) in changes.items()}))
        return 0
    for key, (old, new) in changes.items():
        show(f"{key}: {f'{old} -> ' if old else ''}{new or 'no longer used'}")
        if key in after.models and (warning := after.models[key].warning):
            show(f"  warning: {warning}")
    show(f"{lock_path(fleet.inventory).name} {'is written' if changed else 'is up to date'}.")
    return 0


def render(options: Namespace) -> int:
    nodes = prepare(load(find_inventory(options.inventory)), locked=options.locked)
    rendered = {}
    for node in selected(nodes, options.limit):
        units = {}
        for one in node.workloads:
            units[one.unit] = kind_of(one).version(one, Locality(STOCK_SPARK)).text
            units |= kind_of(one).other_units(one)
        rendered[node.name] = {str(UNITS / name): text for name, text in units.items()}
        rendered[node.name] |= guard_files(node) | files_of(settings_of(node.spec.system))
    if options.json:
        print(json.dumps({"hosts": rendered}, indent=2))
        return 0
    print("# As on a stock Spark. A host's own toolchain sets its build's folder and flags.")
    for host, files in rendered.items():
        for path, text in files.items():
            print(f"\n# ---- {host}:{path}\n{text}", end="")
    return 0


def _describe(node: Node, budget: Budget) -> Iterator[str]:
    source = "as declared" if node.spec.memory.total else "as on a stock Spark"
    yield f"{node.name}: {format_size(budget.total)}, {source}"
    yield str(budget) if budget.claims else "  no services"
    if budget.allowance:
        yield f"  start-up allowance: {format_size(budget.allowance)} more while a share is loading"
    for name, capacity in _capacities(node).items():
        yield f"  {name} {capacity}."
    for member in node.heads:
        if member.layers:
            shares = zip(member.devices, member.layers, strict=True)
            yield f"  {member.name}'s layers: {', '.join(f'{n} on {host}' for host, n in shares)}"
    for note in _notes(node, budget):
        yield f"  {note}"


def _as_json(node: Node, budget: Budget) -> dict[str, object]:
    services = {}
    for member in node.members:
        claim = budget.claims[member.label]
        # Two heads may give their services one name.
        name = member.group_key if member.name in services else member.name
        services[name] = claim.parts | {"total": claim.total}
    memory: dict[str, object] = {"total": budget.total, "reserve": budget.reserve}
    memory["services"] = services
    memory |= {"gateway": budget.claims[GATEWAY].total} if node.spec.gateway else {}
    memory["apps"] = {name: app.memory for name, app in node.spec.enabled_apps.items()}
    memory["sysctl"] = node.spec.system.memory_taken(budget.total)
    memory |= {"spare": budget.spare, "allowance": budget.allowance}
    capacities = _capacities(node)
    sizes = {
        member.name: member.service.sizes._asdict() | {"summary": capacities[member.name]}
        for member in node.heads
        if member.service.sizes
    }
    return {"memory": memory, "sizes": sizes, "notes": _notes(node, budget)}


def _capacities(node: Node) -> dict[str, str]:
    found = {m.name: m.engine.capacity(m.service, node.spec, node.lock) for m in node.heads}
    return {name: capacity for name, capacity in found.items() if capacity}


def _notes(node: Node, budget: Budget) -> list[str]:
    return [*(f"warning: {line}" for line in expiring(node.spec)), *notes(node, budget)]


def _pins(lock: Lock) -> dict[str, str]:
    pins = {f"llama.cpp {key}": str(pin) for key, pin in lock.llama_cpp.items()}
    pins |= {key: str(pin) for key, pin in lock.models.items()}
    pins |= {f"image {name}": str(pin) for name, pin in lock.images.items()}
    for key, drafts in lock.drafts.items():
        pins[f"drafters of {key}"] = ", ".join(drafts.offered) or "none"
    for link in lock.links:
        for host, addresses in link.addresses.items():
            pins[f"{host} on {addresses[0].network}"] = ", ".join(str(a.ip) for a in addresses)
    for key, group in lock.groups.items():
        layers = [f"{count} layers on {host}" for host, count in group.layers.items()]
        ports = [f"port {port} on {host}" for host, port in group.ports.items()]
        pins[key] = ", ".join(layers + ports)
    pins |= {f"{key}'s sizes": str(pin.sizes) for key, pin in lock.sizes.items()}
    return pins | {f"{key}'s port": str(pin.port) for key, pin in lock.ports.items()}
