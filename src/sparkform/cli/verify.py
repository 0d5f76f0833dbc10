"""The verb that runs the checks: verify."""

import json
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from xml.etree import ElementTree

from sparkform.cli.child import run_pyinfra
from sparkform.cli.exits import FAILED
from sparkform.cli.select_service import selected
from sparkform.fleet.prepare import load, prepare
from sparkform.fleet.run_checks import run_checks
from sparkform.spec import find_inventory


def verify(options: Namespace) -> int:
    inventory = find_inventory(options.inventory)
    nodes = selected(prepare(load(inventory), locked=options.locked), options.limit)
    # It leaves a mark on each damaged file, which a check then reports.
    rehash_failed = options.deep and run_pyinfra(options, "sparkform.roles.rehash", yes=True)[0]
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(options.junit or Path(scratch, "report.xml"))
        flags = [f"--junitxml={report}", *(["-vv", "--tb=short"] if options.verbose else [])]
        output = sys.stderr if options.json else None
        hosts = [node.name for node in nodes]
        done = run_checks(inventory, hosts, *flags, output=output, wakes=options.deep)
        if options.json and report.exists():
            print(json.dumps({"checks": _outcomes(report)}, indent=2))
    return FAILED if done.returncode or rehash_failed else 0


def _outcomes(report: Path) -> list[dict[str, object]]:
    outcomes: list[dict[str, object]] = []
    for case in ElementTree.parse(report).iter("testcase"):
        faults = [child.get("message") for child in case if child.tag in ("failure", "error")]
        skipped = next((child.get("message") for child in case if child.tag == "skipped"), None)
        outcome = {"name": case.get("name"), "passed": not faults, "errors": faults}
        outcomes.append(outcome | {"skipped": skipped})
    return outcomes
