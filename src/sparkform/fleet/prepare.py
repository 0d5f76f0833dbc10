"""From an inventory file to a pinned fleet that the files alone show to be sound."""

import os
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from sparkform.engines import ENGINES, check_service
from sparkform.fleet.addresses import pin_links
from sparkform.fleet.advice import model_problems, overfilled, too_large_to_borrow
from sparkform.fleet.budget import budget_of
from sparkform.fleet.drafts import pin_drafts
from sparkform.fleet.node import Node
from sparkform.fleet.ports import pin_ports
from sparkform.fleet.sizes import SIZES, pin_sizes
from sparkform.fleet.split import pin_groups
from sparkform.lock.file import read_lock
from sparkform.lock.local import pin_file
from sparkform.lock.mend import mended
from sparkform.lock.pins import Lock
from sparkform.lock.resolve import MISSING, resolve
from sparkform.spec import BadInput, Fleet, Problem, load_fleet
from sparkform.spec.app import Container, files_at
from sparkform.spec.problems import MAX_PROBLEMS, Findings, Invalid
from sparkform.spec.rules import broken_rules
from sparkform.spec.scalars import LocalPath
from sparkform.spec.secret import secrets_in


def load(inventory: Path) -> Fleet:
    return load_fleet(inventory, _engine_rules)


def checked(fleet: Fleet) -> Fleet:
    """Hold a fleet that was built in Python to the rules that a file is held to."""
    Findings().refuse(broken_rules(fleet))
    Findings().refuse(_engine_rules(fleet))
    return fleet


def is_locked() -> bool:
    return is_set("SPARKFORM_LOCKED")


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no")


def pin(
    fleet: Fleet,
    *,
    locked: bool = False,
    upgrade: Collection[str] | None = None,
    mend: bool = False,
    stored: Lock | None = None,
) -> Lock:
    """The fleet's lock with what it lacks filled in. Nothing is written.

    With `mend`, what a git merge left in the file is joined, and not refused. `stored` stands for
    the file.
    """
    locked, findings = locked or is_locked(), Findings()
    is_resized = upgrade is not None and (not upgrade or SIZES in upgrade)
    if upgrade:
        upgrade = [name for name in upgrade if name != SIZES] or None
    if mend:
        stored, upgrade = mended(fleet, ENGINES, upgrade)
    stored = stored or read_lock(fleet.inventory)
    findings.extend(_absent_files(fleet))
    try:
        lock = resolve(fleet, stored, ENGINES, locked=locked, upgrade=upgrade)
    except BadInput as error:
        raise BadInput([*findings.problems, *error.problems]) from None
    lock = pin_drafts(fleet, lock.model_copy(update={"sizes": {}}), stored, locked)
    nodes = nodes_of(fleet, lock := pin_ports(fleet, lock, stored))
    findings.refuse(p for node in nodes for p in model_problems(node, node.total_memory()))
    lock = pin_groups(fleet, pin_links(fleet, lock))
    if locked:
        findings.refuse(_not_in_lock(fleet, stored, lock))
    # Even a locked run may choose these, since they give way to everything.
    return pin_sizes(fleet, lock, {} if is_resized else stored.sizes)


def nodes_of(fleet: Fleet, lock: Lock) -> list[Node]:
    return [Node(fleet, lock, name) for name in fleet.hosts]


def budget_problems(nodes: list[Node]) -> list[Problem]:
    """Refuse the overfilled hosts, but only as many as are shown, since remedies are slow."""
    least = ((one, budget_of(one)) for one in (node.unsized for node in nodes))
    judges = overfilled, too_large_to_borrow
    found = (problem for pair in least for judge in judges for problem in judge(*pair))
    return list(islice(found, MAX_PROBLEMS + 1))


def prepare(fleet: Fleet, *, locked: bool = False) -> list[Node]:
    """The fleet's hosts, ready to converge."""
    nodes = nodes_of(fleet, pin(fleet, locked=locked))
    Findings().refuse(budget_problems(nodes))
    return nodes


def _engine_rules(fleet: Fleet) -> Iterator[Problem]:
    for host_name, host in fleet.hosts.items():
        for name, service in host.services.items():
            links = {fleet.link_between(host_name, worker) for worker in service.workers} - {None}
            in_fleet = ENGINES[service.engine].check_in_fleet(service, len(links))
            for error in (*check_service(service), *in_fleet):
                yield fleet.problem(error, "hosts", host_name, "services", name)


def _check_file_or_folder(name: str, path: Path, fleet: Fleet) -> None:
    if not (files := files_at(name, path)):
        raise Invalid(f"{path} holds no file", "check the path, or give a folder under `volumes`")
    secrets = {one.file.path.resolve() for _, one in secrets_in(fleet.hosts) if one.file}
    for stored, file in files.items():
        if file != path and file.is_symlink() and file.is_dir():
            raise Invalid(f"{file} is a link to a folder", "put the folder itself there")
        if file != path and file.exists() and not file.is_dir() and not file.is_file():
            raise Invalid(f"{file} is not a plain file", "move it out of the folder")
        pin_file(file, stored)
        if file != path and file.resolve() in secrets:
            cause = f"{file} is a secret, and any user of the host could read its copy"
            raise Invalid(cause, "move it out of the folder")


def _absent_files(fleet: Fleet) -> Iterator[Problem]:
    for host_name, host in fleet.hosts.items():
        for at, workload in host.workloads.items():
            for file, source in workload.files.items():
                try:
                    if isinstance(source, LocalPath) and isinstance(workload, Container):
                        _check_file_or_folder(file, source.path, fleet)
                    elif isinstance(source, LocalPath):
                        pin_file(source.path, file.lstrip("/"))
                except Invalid as error:
                    yield fleet.problem(error, "hosts", host_name, *at, "files", file)
        for name, service in host.enabled_services.items():
            for index, mod in enumerate(service.mods):
                if not (mod.path / "run.sh").is_file():
                    fault = Invalid(f"{mod.path} holds no run.sh", "name the folder of one mod")
                    yield fleet.problem(fault, "hosts", host_name, "services", name, "mods", index)


def _not_in_lock(fleet: Fleet, stored: Lock, lock: Lock) -> Iterator[Problem]:
    known = {entry for link in stored.links for entry in link.addresses.items()}
    for index, link in enumerate(lock.links):
        if not known.issuperset(link.addresses.items()):
            yield fleet.problem(MISSING, "links", index)
    for key, group in lock.groups.items():
        if stored.groups.get(key) != group:
            head, name = key.split("/")
            yield fleet.problem(MISSING, "hosts", head, "services", name, "workers")
    for key, port in lock.ports.items():
        if stored.ports.get(key) != port:
            host, name = key.split("/")
            yield fleet.problem(MISSING, "hosts", host, "services", name)
