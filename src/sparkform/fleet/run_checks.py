"""Run the checks in a pytest of their own."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from sparkform.spec.load import fleet_folder

# A comma-separated list of the hosts to test; by default, all.
LIMIT_VARIABLE = "SPARKFORM_LIMIT"


def run_checks(
    inventory: Path, hosts: Sequence[str], *options: str, output: IO[str] | int | None = None
) -> "subprocess.CompletedProcess[str]":
    """Run sparkform's checks, and those in the fleet folder's `checks/`."""
    environment = {"SPARKFORM_INVENTORY": str(inventory), LIMIT_VARIABLE: ",".join(hosts)}
    folders = Path(__file__).parents[1] / "checks", fleet_folder(inventory) / "checks"
    # The settings of whatever project this is run from must not apply.
    argv = [sys.executable, "-m", "pytest", "-c", os.devnull, f"--rootdir={folders[0]}"]
    argv += ["-p", "no:cacheprovider", "--import-mode=importlib", "--no-header", "-q", "--tb=line"]
    argv += [*options, *(str(folder) for folder in folders if folder.is_dir())]
    return subprocess.run(argv, env=os.environ | environment, stdout=output, text=True)
