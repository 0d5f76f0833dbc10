"""The verbs that act on what a host has: restart, pause and resume."""

import re
from argparse import Namespace
from collections.abc import Callable

from sparkform.cli.child import arguments_of, run_pyinfra
from sparkform.cli.deploy import apply
from sparkform.cli.durations import seconds_in
from sparkform.cli.select_service import selected_nodes
from sparkform.cli.summary import failures
from sparkform.fleet.node import Node
from sparkform.runtime.report_format import HostReport
from sparkform.runtime.width import show
from sparkform.spec import BadInput
from sparkform.spec.problems import Place, suggest
from sparkform.verbs.updates.desired import waves_of


def restart(options: Namespace) -> int:
    node = selected_nodes(options)[0]
    if (name := _name(options.service, node, may_be_host=False)).endswith("/"):
        raise _unknown(name, node)
    return _run(options, "restart", name, node, _either("restarted", "nothing was restarted"))[0]


def pause(options: Namespace) -> int:
    node = selected_nodes(options)[0]
    name = _name(options.target, node)
    seconds = 0 if options.length is None else seconds_in(options.length, "--for")
    verdict = _either(f"paused for {options.length}" if seconds else "paused", "paused already")
    return _run(options, "pause", name, node, verdict, seconds=seconds)[0]


def resume(options: Namespace) -> int:
    node = selected_nodes(options)[0]
    status, hosts = _run(options, "resume", _name(options.target, node), node, _lifted)
    if status:
        return status
    # A group starts only with all of its hosts.
    limit = [host for wave in waves_of(node.fleet) if hosts.keys() & wave for host in wave]
    given = Namespace(**vars(options) | {"limit": limit, "yes": True, "json": False})
    return apply(given, changed=[host for host, found in hosts.items() if found.changes])


def _either(done: str, otherwise: str) -> Callable[[HostReport], str]:
    return lambda found: done if found.changes else otherwise


def _lifted(found: HostReport) -> str:
    """Whether anything must be started, only the converge that follows can tell."""
    staying = found.findings.get("staying", [])
    if found.changes:
        return "; ".join(["the pause is lifted", *staying])
    return "; ".join(staying) or "it has no such pause"


def _name(word: str, node: Node, may_be_host: bool = True) -> str:
    """A host's is given as HOST/. Only the hosts know the names of an owner's own units."""
    if may_be_host and word in node.fleet.hosts:
        if word in _names(node):
            fix = f"write {word}/ for the host, or HOST/{word} for the service"
            raise BadInput.at(Place(), f"`{word}` names a host and a service", fix)
        return f"{word}/"
    if not re.fullmatch(r"[@\w./-]+", word) or (
        "/" in word and word.rpartition("/")[0] not in node.fleet.hosts
    ):
        raise _unknown(word, node)
    return word


def _run(
    options: Namespace,
    role: str,
    name: str,
    node: Node,
    verdict: Callable[[HostReport], str],
    **keywords: int,
) -> tuple[int, dict[str, HostReport]]:
    """Naming it is confirmation enough. Give the status, and the hosts that it concerns."""
    deploy = f"sparkform.roles.{role}", arguments_of(name, **keywords)
    status, report = run_pyinfra(options, *deploy, is_pinned=role == "resume", yes=True)
    hosts = {host: found for host, found in report.hosts.items() if found.findings.get("known")}
    if not hosts and not status:
        raise _unknown(name, node)
    for host, found in hosts.items():
        if not found.errors:
            show(f"{host}: {verdict(found)}")
    for line in failures(report.hosts):
        show(line)
    return status, hosts


def _names(node: Node) -> list[str]:
    declared = (one for host in node.fleet.hosts for one in node.peer(host).declared)
    return list(
        dict.fromkeys(one.name for one in declared if not (one.is_essential or one.borrows))
    )


def _unknown(word: str, node: Node) -> BadInput:
    known = [*_names(node), *node.fleet.hosts]
    fix = suggest(word, known, "`sparkform status` lists what each host has")
    return BadInput.at(Place(), f"no host in this run has a service named `{word}`", fix)
