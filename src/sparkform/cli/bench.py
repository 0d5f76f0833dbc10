"""Measure a fleet's services and links, or sweep one service with llama-bench."""

import json
import sys
from argparse import Namespace

from sparkform.agent.system import Json
from sparkform.cli.bench_table import table
from sparkform.cli.child import run_pyinfra
from sparkform.cli.exits import FAILED
from sparkform.cli.select_service import service_named
from sparkform.cli.summary import agreed
from sparkform.fleet.node import Member
from sparkform.runtime.report_format import HostReport
from sparkform.spec import BadInput
from sparkform.spec.problems import Invalid, Place
from sparkform.spec.scalars import parse_count
from sparkform.verbs.bench.plan import DEPTHS, benchmark_of


def bench(options: Namespace) -> int:
    if options.json and options.markdown:
        raise BadInput.at(Place(key="--markdown"), "cannot go with --json", "keep one")
    if options.depths and not options.llama_bench:
        raise BadInput.at(Place(key="--depths"), "belongs to a sweep", "add --llama-bench SERVICE")
    users, turns = options.users or (1 if options.turns else 0), options.turns or 0
    if users and options.llama_bench:
        flag = "--turns" if turns else "--users"
        raise BadInput.at(Place(key=flag), "cannot go with --llama-bench", "keep one")
    if turns == 1:
        raise BadInput.at(Place(key="--turns"), "one turn is no conversation", "give 2 or more")
    deploy, limit = ["sparkform.roles.bench.speeds"], options.limit
    deploy += [f"users={users}", f"turns={turns}"] if users else []
    if options.llama_bench:
        head, depths = _sweepable(options), _depths(options.depths)
        if not options.yes and not confirmed(head, "the whole sweep, often many minutes"):
            return FAILED
        arguments = f"service={head.group_key}", f"depths={json.dumps(depths)}"
        deploy, limit = ["sparkform.roles.bench.sweep", *arguments], list(head.devices)
    status, report = run_pyinfra(options, *deploy, yes=True, limit=limit)
    hosts = {name: _summary(host) for name, host in report.hosts.items()}
    if options.llama_bench and not report.is_complete:
        print(f"If {head.name} was stopped, {head.head} restores it by itself.", file=sys.stderr)
    if hosts and options.json:
        print(json.dumps({"hosts": hosts}, indent=2))
    elif hosts:
        print(table(hosts, options.markdown))
    return status or (FAILED if any(host["warnings"] for host in hosts.values()) else 0)


def _summary(host: HostReport) -> Json:
    found = host.findings
    clock = [found["clock"]] if "clock" in found else []
    return {
        "results": found.get("results", []),
        "notes": found.get("notes", []),
        "warnings": [*clock, *found.get("warnings", [])],
        "errors": host.errors,
    }


def _sweepable(options: Namespace) -> Member:
    head = service_named(options.llama_bench, options)
    if not benchmark_of(head):
        fix = "measure it through its API, with plain `sparkform bench`"
        cause = f"`{head.name}` is not a llama.cpp chat service"
        raise BadInput.at(Place(key="--llama-bench"), cause, fix)
    return head


def _depths(text: str | None) -> list[int]:
    try:
        return [parse_count(word) for word in text.split(",")] if text else list(DEPTHS)
    except Invalid as error:
        raise BadInput.at(Place(key="--depths"), error.cause, "write it like 0,4096,32k") from None


def confirmed(head: Member, how_long: str) -> bool:
    if not sys.stdin.isatty():
        cause = f"this stops {head.name}, and there is no terminal to confirm on"
        raise BadInput.at(Place(), cause, "add -y")
    return agreed(f"{head.name} on {head.head} stops for {how_long}. Go ahead?")
