"""Start pyinfra for a verb, and read its report.

It runs in a process of its own, since it patches the interpreter. That process alone reads the
fleet, so nothing here imports more than the standard library.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from argparse import Namespace
from dataclasses import field
from pathlib import Path
from typing import Any

from sparkform.agent.protocol import Data, decode, encode
from sparkform.cli.exits import BAD_INPUT, FAILED
from sparkform.runtime.report_format import Report
from sparkform.runtime.width import show

_LAUNCHER = "sparkform.cli.entry.launch"


class Order(Data):
    # A role and its arguments. By default, the fleet folder's deploy.py, or else `converge`.
    deploy: list[str] = field(default_factory=list)
    is_plan: bool = False
    # Without pins, neither the Hub nor a fleet that fits is needed.
    is_pinned: bool = True
    # From the command line.
    inventory: str | None = None
    limit: list[str] | None = None
    yes: bool = False
    take_over: bool = False
    overwrite: bool = False
    forget: list[str] | None = None
    accept_data: list[str] | None = None
    diff: bool = False
    verbose: int = 0


def run_pyinfra(
    options: Namespace, *deploy: str, is_plan: bool = False, is_pinned: bool = True, **flags: Any
) -> tuple[int, Report]:
    """`flags` take the place of those on the command line."""
    given = {key: value for key, value in vars(options).items() if key in Order.__annotations__}
    order = Order(list(deploy), is_plan, is_pinned, **given | flags)
    environment = os.environ | ({"SPARKFORM_LOCKED": "1"} if vars(options).get("locked") else {})
    environment.pop("PYINFRA_YES", None)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "report.json")
        argv = [sys.executable, "-m", _LAUNCHER, json.dumps(encode(order)), str(path)]
        # A plan's report replaces pyinfra's own, and JSON must stand alone.
        output = subprocess.DEVNULL if is_plan else 2 if vars(options).get("json") else None
        status = _wait(subprocess.Popen(argv, env=environment, stdout=output))
        report = decode(Report, json.loads(path.read_text())) if path.exists() else Report()
    if report.is_declined:
        show("Nothing was changed.", file=sys.stderr)
        sys.exit(FAILED)
    if not status and not report.is_complete:
        show("The run was cut short. Run it again to finish.", file=sys.stderr)
        return FAILED, report
    return status if status in (0, BAD_INPUT) else FAILED, report


def arguments_of(*values: object, **keywords: object) -> str:
    """Word a role's as one. pyinfra would read 7 as a number, and A=B as a keyword."""
    return json.dumps([values, keywords])


def _wait(child: "subprocess.Popen[bytes]") -> int:
    """A signal goes on to the child, which would otherwise keep changing hosts unseen."""
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    before = [signal.signal(n, lambda received, _: child.send_signal(received)) for n in numbers]
    try:
        return child.wait()
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
