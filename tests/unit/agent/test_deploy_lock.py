import json
import os
import subprocess
import sys

import pytest

from sparkform.agent import deploy_lock
from sparkform.agent.deploy_lock import Holder, is_held_by, take
from sparkform.agent.system import Failure

TAKE = """
import pathlib, sys
from sparkform.agent import deploy_lock
deploy_lock.DEPLOY_LOCK = pathlib.Path(sys.argv[1])
deploy_lock.take(deploy_lock.Holder("1", "me"))
"""


def test_a_request_that_outlives_its_connection_takes_no_lock(tmp_path):
    argv = [sys.executable, "-c", TAKE, held := tmp_path / "hold.json"]
    reading, reply = os.pipe()
    os.close(reading)
    orphan = subprocess.run(argv, stdout=reply, stderr=subprocess.PIPE, text=True)
    os.close(reply)
    assert "has ended" in orphan.stderr and not held.exists()
    subprocess.run(argv, stdout=subprocess.PIPE, check=True)
    assert json.loads(held.read_text())["owner"] == "me"


def test_a_lock_ends_with_its_process_or_its_lease(pauses, root, monkeypatch):
    second = Holder("2", "second", os.getpid())
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as first:
        take(Holder("1", "first", first.pid))
        with pytest.raises(Failure, match="another run holds this host: first"):
            take(second)
    take(second)
    assert is_held_by("2")
    monkeypatch.setattr(deploy_lock, "LEASE_SECONDS", 0)
    assert not is_held_by("2")
