"""Find a fleet's files, merge them and validate the result."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sparkform.spec.document import Element, read_document
from sparkform.spec.explain import explain
from sparkform.spec.fleet import Fleet, Link
from sparkform.spec.host import LOCAL, STAND_IN, Host
from sparkform.spec.merge import merge_layers
from sparkform.spec.pasted import pasted_values
from sparkform.spec.problems import BadInput, Findings, Place, Problem, suggest
from sparkform.spec.references import as_written
from sparkform.spec.rules import broken_rules
from sparkform.spec.scalars import listed

Rules = Callable[[Fleet], Iterable[Problem]]
_SUFFIXES = (".yaml", ".yml")
_HOST_NAME = re.compile(rf"{LOCAL}|\w[\w.-]*", re.ASCII)
# Without one of these, rules would find faults in a service that its writer did not make.
_VITAL_KEYS = {"[key]", "model", "engine", "image", "command", "api_key", "memory", "port"}
_VITAL_KEYS |= {"workers", "enabled", "start", "alias"}


def find_inventory(name: str | Path | None = None, folder: Path = Path()) -> Path:
    """A path or a name in inventories/; else $SPARKFORM_INVENTORY, the only one, or `default`."""
    name = name or os.environ.get("SPARKFORM_INVENTORY")
    known = _yaml_files(folder / "inventories")
    if name and Path(name).is_file():
        return Path(name).absolute()
    if found := known.get(str(name or (next(iter(known)) if len(known) == 1 else "default"))):
        return found.absolute()
    fix = "write one with `sparkform init HOST`, or name one with -i or $SPARKFORM_INVENTORY"
    if known:
        fix = f"name one with -i or $SPARKFORM_INVENTORY: {', '.join(known)}"
    raise BadInput.at(Place(str(name or folder / "inventories")), "no such inventory", fix)


def fleet_folder(inventory: Path) -> Path:
    return inventory.parent.parent if inventory.parent.name == "inventories" else inventory.parent


def load_fleet(inventory: Path, further_rules: Rules = lambda fleet: ()) -> Fleet:
    """Raises BadInput with every problem found."""
    loader = _Loader(inventory.absolute())
    try:
        fleet = loader.fleet()
    except BadInput as error:
        # What follows from a file that cannot be read would only mislead.
        raise BadInput([*loader.findings.problems, *error.problems]) from None
    loader.findings.extend(broken_rules(fleet))
    loader.findings.refuse(further_rules(fleet))
    return fleet


class _Loader:
    """Goes on past a bad key, so that one run shows every mistake."""

    def __init__(self, inventory: Path) -> None:
        self.inventory = inventory
        self.folder = fleet_folder(inventory)
        self.findings = Findings()
        self.group_files = _yaml_files(self.folder / "group_data")
        self.groups: dict[str, Element] = {}

    def fleet(self) -> Fleet:
        root = self.read(self.inventory)
        self.group("all")
        for key in root.entries.keys() - {"hosts", "links"}:
            fix = suggest(
                key, ("hosts", "links"), "move it under a host, or to group_data/all.yaml"
            )
            self.findings.add(Problem(root.entries[key].place, "unknown key", fix))
        entries = self.host_entries(root)
        layers = {name: self.layers(entry) for name, entry in entries.items()}
        merged, hosts = {}, {}
        for name, entry in entries.items():
            address = name if _HOST_NAME.fullmatch(name) else f"invalid-{name.encode().hex()}"
            node, slips = merge_layers(layers[name])
            self.findings.extend(slips)
            merged[name] = replace(
                node, value={"address": Element(address, entry.place)} | node.entries
            )
            hosts[name] = self.host(merged[name])
        document = replace(root, value=root.entries | {"hosts": Element(merged, root.place)})
        links = self.links(root.entries.get("links"))
        return Fleet(hosts, links, self.inventory, document)

    def read(self, path: Path) -> Element:
        label = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
        lesser: list[Problem] = []
        try:
            node = read_document(path, label, lesser)
        finally:
            self.findings.extend(lesser)
        Findings().refuse(pasted_values(node))
        node = self.as_map(as_written(node, (references := Findings()).add))
        references.refuse()
        return node

    def as_map(self, node: Element) -> Element:
        if node.value is not None and not isinstance(node.value, dict):
            self.findings.add(Problem(node.place, "expected a map", "write `key: value` pairs"))
        return replace(node, value=node.entries)

    def host_entries(self, root: Element) -> dict[str, Element]:
        hosts = root.entries.get("hosts", Element(None, root.place))
        if not hosts.entries:
            fix = "under `hosts:`, write each host's name and a colon on a line of its own"
            self.findings.add(Problem(hosts.place, "no hosts are listed", fix))
        for name, entry in hosts.entries.items():
            if not _HOST_NAME.fullmatch(name):
                fix = "use letters, digits, `.`, `_` and `-`; a user goes under `ssh`"
                self.findings.add(Problem(entry.place, f"{name!a} is not a host's name", fix))
        return {name: self.as_map(entry) for name, entry in hosts.entries.items()}

    def group(self, name: str) -> Element:
        if name not in self.groups:
            path = self.group_files.get(name)
            self.groups[name] = node = self.read(path) if path else Element({}, Place())
            if "groups" in node.entries:
                cause, fix = "groups do not nest", "list them in the host's own entry"
                self.findings.add(Problem(node.entries["groups"].place, cause, fix))
        return self.groups[name]

    def layers(self, entry: Element) -> list[Element]:
        """Give a host's group files and then its own entry."""
        groups = listed(entry.entries["groups"].plain()) if "groups" in entry.entries else []
        named = [g for g in groups if isinstance(g, str)] if isinstance(groups, list) else []
        files = []
        for group in dict.fromkeys(["all", *named]):
            if group != "all" and group not in self.group_files:
                # A misspelt group would otherwise remove its services from the host.
                fix = suggest(group, self.group_files, f"create group_data/{group}.yaml")
                place = entry.entries["groups"].place
                self.findings.add(Problem(place, f"group `{group}` has no file", fix))
            files.append(self.group(group))
        return [*files, entry]

    def host(self, node: Element) -> Host:
        entry: Any = node.plain()
        entry |= {"vars": node.entries["vars"].typed()} if "vars" in entry else {}
        try:
            return Host.model_validate(entry, context={"folder": self.folder})
        except ValidationError as error:
            self.findings.extend(explain(error, Host, node))
            faults = [details["loc"] for details in error.errors()]
        return self.remainder(entry, faults)

    def remainder(self, entry: dict[str, Any], faults: list[tuple[str | int, ...]]) -> Host:
        """What is left of a host without its bad keys, for the rules to judge."""
        while True:
            for path in faults:
                _discard(entry, path)
            entry.setdefault("address", f"invalid-{self.findings.count}")
            try:
                return Host.model_validate(entry, context={"folder": self.folder})
            except ValidationError as error:
                faults = [details["loc"] for details in error.errors()]

    def links(self, node: Element | None) -> tuple[Link, ...]:
        if node is None or node.value is None:
            return ()
        if not isinstance(node.value, list):
            fix = "start each link with a dash: `- hosts: [a, b]`"
            raise BadInput.at(node.place, "expected a list", fix)
        return tuple(self.link(merge_layers([item])[0]) for item in node.value)

    def link(self, node: Element) -> Link:
        try:
            return Link.model_validate(node.plain())
        except ValidationError as error:
            self.findings.extend(explain(error, Link, node))
        try:
            return Link.model_validate({"hosts": node.entries["hosts"].plain()})
        except (KeyError, ValidationError):
            return Link.model_construct(hosts=())


def _discard(entry: dict[str, Any], path: tuple[str | int, ...]) -> None:
    section = str(path[0])
    if section == "gateway":
        # With none at all, its on-demand services would be refused too.
        entry[section] = {}
    elif len(path) == 1 or section not in ("services", "apps", "jobs", "models", "ssh"):
        entry.pop(section, None)
    elif section == "models" and "[key]" not in path:
        entry[section][path[1]] = STAND_IN
    elif section != "services" or len(path) == 2 or path[2] in _VITAL_KEYS:
        entry[section].pop(path[1], None)
    elif path[1] in entry[section]:
        entry[section][path[1]].pop(path[2], None)


def _yaml_files(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix in _SUFFIXES and found.setdefault(path.stem, path) != path:
            cause = f"{found[path.stem].name} has the same name"
            raise BadInput.at(Place(str(path)), cause, "keep one of the two files")
    return found
