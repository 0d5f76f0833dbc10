"""Bare pyinfra does not exit 0 when it has not done its work."""

import subprocess
import sys
from pathlib import Path

import pytest

from sparkform.starter.scripts import SCRIPTS


@pytest.mark.parametrize(
    ("last_line", "flags", "status", "said"),
    [
        ("", ["--limit=b"], 2, "no host is left"),
        ("import signal; signal.raise_signal(signal.SIGINT)", [], 1, "cut short"),
    ],
)
def test_a_run_that_did_nothing_fails(folder, last_line, flags, status, said):
    folder.host("address: 127.0.0.1")
    Path("inventory.py").write_text(SCRIPTS["inventory.py"] + last_line)
    argv = sys.executable, "-m", "pyinfra", *flags, "inventory.py", "debug-inventory"
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == status and said in done.stderr
