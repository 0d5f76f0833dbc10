"""Run the checks in a pytest of their own."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from sparkform.spec.load import fleet_folder

# A comma-separated list of the hosts to test; by default, all.
LIMIT_VARIABLE = "SPARKFORM_LIMIT"
# If set, each service that is asleep is loaded in turn, and not skipped.
WAKE_VARIABLE = "SPARKFORM_WAKE"
# The number of a pipe that holds sudo passwords, by host.
_PIPE_VARIABLE = "SPARKFORM_SUDO_PIPE"


def run_checks(
    inventory: Path,
    hosts: Sequence[str],
    *options: str,
    output: IO[str] | int | None = None,
    sudo_passwords: Mapping[str, str] = {},
    wakes: bool = False,
) -> "subprocess.CompletedProcess[str]":
    """Run sparkform's checks, and those in the fleet folder's `checks/`."""
    environment = {"SPARKFORM_INVENTORY": str(inventory), LIMIT_VARIABLE: ",".join(hosts)}
    environment |= {WAKE_VARIABLE: "1"} if wakes else {}
    folders = Path(__file__).parents[1] / "checks", fleet_folder(inventory) / "checks"
    # The settings of whatever project this is run from must not apply.
    argv = [sys.executable, "-m", "pytest", "-c", os.devnull, f"--rootdir={folders[0]}"]
    argv += ["-p", "no:cacheprovider", "--import-mode=importlib", "--no-header", "-q", "--tb=line"]
    argv += ["-rfEs", *options, *(str(folder) for folder in folders if folder.is_dir())]
    reader, writer = os.pipe()
    with os.fdopen(writer, "w") as pipe:
        json.dump({host: sudo_passwords.get(host) for host in hosts if sudo_passwords}, pipe)
    with os.fdopen(reader):
        environment = {**os.environ, **environment, _PIPE_VARIABLE: str(reader)}
        return subprocess.run(argv, env=environment, stdout=output, text=True, pass_fds=[reader])


def handed_passwords() -> dict[str, str | None]:
    """In that pytest, the sudo passwords of the run that started it. They can be read once."""
    if _PIPE_VARIABLE not in os.environ:
        return {}
    with os.fdopen(int(os.environ.pop(_PIPE_VARIABLE))) as pipe:
        return dict(json.load(pipe))
