"""The verb that measures other settings of a service, and prints the fastest: tune."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator

from tabulate import tabulate

from sparkform.agent.system import Json
from sparkform.cli.bench import confirmed
from sparkform.cli.child import arguments_of, run_pyinfra
from sparkform.cli.durations import seconds_in
from sparkform.cli.exits import FAILED
from sparkform.cli.select_service import service_named
from sparkform.cli.summary import failures
from sparkform.fleet.node import Member
from sparkform.runtime.width import show
from sparkform.spec import BadInput
from sparkform.spec.problems import Place
from sparkform.verbs.tuning.prompts import prompts_named

_HEADINGS = "Candidate", "Tokens/s", "Gain", "95% within", "Kept", "Rounds"


def tune(options: Namespace) -> int:
    head, seconds = service_named(options.service, options), seconds_in(options.time, "--time")
    if not head.engine.can_be_tuned or head.service.task != "chat":
        cause = f"`{head.name}` is not a llama.cpp chat service"
        raise BadInput.at(
            Place(), cause, "try settings by hand, and compare with `sparkform bench`"
        )
    if not 0 <= options.temperature <= 2:
        raise BadInput.at(Place(key="--temperature"), "is out of range", "give 0 to 2")
    prompts_named(options.prompts)
    outage = f"up to {options.time}. {_meanwhile(head)}"
    if options.yes:
        show(f"{head.name} on {head.head} stops for {outage}.", file=sys.stderr)
    elif not confirmed(head, outage):
        return FAILED
    arguments = arguments_of(
        head.name, options.prompts, options.users or 1, options.temperature, seconds, options.full
    )
    deploy = "sparkform.roles.tune.tune", arguments
    status, report = run_pyinfra(options, *deploy, yes=True, limit=[head.head])
    found = report.hosts[head.head].findings if head.head in report.hosts else {}
    if not report.is_complete:
        show(f"If {head.name} was stopped, {head.head} restores it by itself.", file=sys.stderr)
    if options.json and found:
        print(json.dumps(found, indent=2))
    elif found and not status:
        show(_table(found), "", *_remarks(found, head))
        print(found["yaml"] or "", end="")
    for line in failures(report.hosts):
        show(line, file=sys.stderr)
    return status or (0 if found.get("compared") else FAILED)


def _meanwhile(head: Member) -> str:
    node = head.node
    peers = (node.peer(name) for name in node.fleet.hosts if name != node.name)
    replicas = [one.head for peer in peers for one in peer.heads if one.alias == head.alias]
    on_demand = [one.name for one in node.heads if one.is_on_demand and one.name != head.name]
    words = f"Its replicas on {', '.join(replicas)} go on" if replicas else "It has no replica"
    return words + (f"; {', '.join(on_demand)} cannot be loaded meanwhile" if on_demand else "")


def _table(found: Json) -> str:
    def cells(row: Json) -> list[str]:
        is_other = row is not found["candidates"][0]
        return [
            row["label"] + (" *" if row["changes_answers"] else ""),
            f"{row['speed']:.1f}",
            f"{row['gain']:.2f}" if row["gain"] and is_other else "",
            "{:.2f} to {:.2f}".format(*row["interval"]) if row["interval"] and is_other else "",
            "" if row["acceptance"] is None else f"{row['acceptance']:.0%}",
            str(row["rounds"]),
        ]

    timed = [row for row in found["candidates"] if row["speed"]]
    timed.sort(key=lambda row: (-row["rounds"], -(row["gain"] or 0)))
    return tabulate(list(map(cells, timed)), _HEADINGS, disable_numparse=True)


def _remarks(found: Json, head: Member) -> Iterator[str]:
    rows = {row["label"]: row for row in found["candidates"]}
    yield "Speeds include reading the prompt. Kept is the share of drafted tokens that were right."
    if any(row["changes_answers"] and row["speed"] for row in rows.values()):
        yield "* Another `kv_cache_type` can change the answers."
    yield from (f"{label} was left out: {why}" for label, why in found["left_out"].items())
    yield from (f"{label} failed: {row['error']}" for label, row in rows.items() if row["error"])
    if found["not_tried"]:
        yield f"The time was up before these were tried: {'; '.join(found['not_tried'])}"
    if not (pick := rows.get(found["pick"])):
        yield f"\n{_without_a_pick(found, head.name)}"
        return
    caution = " It can change the answers." if pick["changes_answers"] else ""
    yield f"\nFor {pick['gain']:.2f} times the speed, give {head.name} these keys.{caution}"


def _without_a_pick(found: Json, name: str) -> str:
    longer = "Run it again with a longer --time."
    if not found["compared"]:
        cure = f" {longer}" if found["not_tried"] else ""
        return f"Nothing was compared with {name}'s settings.{cure}"
    if not found["is_decided"]:
        return f"The time was up before a gain could be told from the noise. {longer}"
    if found["not_tried"]:
        return f"Of those that were tried, no gain stands out from the noise. {longer}"
    return f"No gain stands out from the noise. Keep {name} as it is."
