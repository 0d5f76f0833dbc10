"""Start pyinfra for a verb, and read its report."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from sparkform.cli.exits import BAD_INPUT, FAILED
from sparkform.cli.offline import selected
from sparkform.lock.pins import Lock
from sparkform.spec import BadInput, find_inventory
from sparkform.spec.load import fleet_folder
from sparkform.spec.problems import Place
from sparkform.target.prepare import load, nodes_of

_ENTRY = Path(__file__).with_name("entry")
_PYINFRA = sys.executable, "-m", "sparkform.cli.entry.launch"


class Child:
    """pyinfra in a process of its own, since it patches the interpreter that it runs in."""

    def __init__(self, options: Namespace, dry: bool) -> None:
        self.options, self.dry, self.executed = options, dry, False
        self.inventory = find_inventory(options.inventory)
        self.nodes = selected(nodes_of(load(self.inventory), Lock()), options.limit)
        if not dry and not options.yes and not sys.stdin.isatty():
            raise BadInput.at(Place(), "there is no terminal to confirm on", "add -y")

    def run(self, entry: str, *deploy: str) -> tuple[int, dict[str, Any]]:
        """The exit status, and each host's `Account` and errors."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "report.json")
            environment = os.environ | {
                "SPARKFORM_INVENTORY": str(self.inventory),
                "SPARKFORM_REPORT": str(path),
            }
            environment |= (
                {"SPARKFORM_LOCKED": "1"} if getattr(self.options, "locked", False) else {}
            )
            argv = [*_PYINFRA, *self.flags(), str(_ENTRY / entry), *(deploy or [self.deploy()])]
            done = _run_to_the_end(argv, environment, capture=self.dry)
            report = json.loads(path.read_text()) if path.exists() else {"hosts": {}}
        self.executed = report.get("executed", False)
        if done.returncode:
            return BAD_INPUT if done.returncode == BAD_INPUT else FAILED, report["hosts"]
        # A dry run prints its JSON last of all.
        if not ('"plan"' in done.stdout if self.dry else self.executed):
            print("The run was cut short. Run it again to finish.", file=sys.stderr)
            return FAILED, {}
        return 0, report["hosts"]

    def deploy(self) -> str:
        own = fleet_folder(self.inventory) / "deploy.py"
        return str(own) if own.exists() else "sparkform.roles.converge"

    def flags(self) -> list[str]:
        options = self.options
        flags = ["--dry", "--json"] if self.dry else ["--yes"] * options.yes
        flags += ["--diff"] * getattr(options, "diff", False) + ["-v"] * options.verbose
        return flags + [f"--limit={node.name}" for node in self.nodes if options.limit]


def _run_to_the_end(
    argv: list[str], environment: dict[str, str], capture: bool
) -> subprocess.CompletedProcess[str]:
    """A signal goes on to the child, which would otherwise keep changing hosts unseen."""
    environment.pop("PYINFRA_YES", None)
    with subprocess.Popen(
        argv, env=environment, stdout=subprocess.PIPE if capture else None, text=True
    ) as child:
        numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
        before = [
            signal.signal(number, lambda received, _: child.send_signal(received))
            for number in numbers
        ]
        try:
            output = child.communicate()[0]
        finally:
            for number, handler in zip(numbers, before, strict=True):
                signal.signal(number, handler)
    return subprocess.CompletedProcess(argv, child.returncode, output or "")
