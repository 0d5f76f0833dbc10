"""Measure sparkform beside what it replaces, in the lab. docs/project/speed.md has the method.

    python benchmarks/run.py [ROW...]

It exits with 1 if a target is missed or a row breaks.
"""

import argparse
import compileall
import signal
import sys
import traceback
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

from tabulate import tabulate

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

ROWS = "idle", "commands", "fleet", "first_run", "download", "copy", "outage", "gateway", "check"
ROWS += "verbs", "fit", "flood", "team", "tune", "sweep"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, help="how often each is timed; each row has its own")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row is named {', '.join(sorted(unknown))}; there are {', '.join(ROWS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    # As pip does for an installed package, and has done for the rivals.
    for folder in ("src/sparkform", "src/sparkform/roles"):
        compileall.compile_dir(ROOT / folder, quiet=1)
    # So that gigabytes of scratch files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results, broken = [], []
    try:
        for name in options.rows or ROWS:
            row = import_module(f"rows.{name}")
            print(f"{name}: {row.__doc__.splitlines()[0]}", file=sys.stderr)
            try:
                with redirect_stdout(sys.stderr):
                    results += row.measure(options.rounds or row.ROUNDS)
            except Exception:
                # The rows after it may be an hour's work.
                traceback.print_exc()
                broken.append(name)
    finally:
        headings = "Work", "sparkform", "Beside", "Ratio", "Target", ""
        print(tabulate([r.cells() for r in results], headings, "github", disable_numparse=True))
    if broken:
        print(f"These rows broke, and have no figures: {', '.join(broken)}")
    return int(bool(broken) or any(result.is_met is False for result in results))


if __name__ == "__main__":
    sys.exit(main())
