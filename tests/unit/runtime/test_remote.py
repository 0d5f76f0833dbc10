import json
from types import SimpleNamespace

import gevent
import pytest

from sparkform.agent.deploy_lock import HoldHost, Requester
from sparkform.agent.protocol import Outcome, encode
from sparkform.agent.serve import REPLY_MARK
from sparkform.runtime import remote as module
from sparkform.runtime.remote import Crashed, Lost, Remote
from sparkform.runtime.report_format import HostReport
from sparkform.runtime.run import Refusal


def reply(*result, **fields):
    return REPLY_MARK + json.dumps(encode(Outcome(*result, **fields)))


@pytest.fixture
def outputs():
    """What the host's next commands print, or fail with. After them, each succeeds."""
    return [reply()]


@pytest.fixture
def remote(folder, monkeypatch, outputs):
    def run_command(*arguments, **options):
        if isinstance(output := outputs.pop(0) if outputs else reply(), Exception):
            raise output
        return True, output

    run = SimpleNamespace(
        id="run",
        requester=Requester(),
        report=lambda name: HostReport(),
    )
    monkeypatch.setattr(module, "current_run", lambda: run)
    monkeypatch.setattr(module.internals, "run_command", run_command)
    node = folder.host("").nodes()["a"]
    yield (made := Remote(SimpleNamespace(data={"sparkform": node}, print_prefix="")))
    made.release()


@pytest.mark.parametrize(
    ("output", "kind", "words"),
    [
        (ConnectionError("the connection was lost"), Lost, "lost; a rerun joins"),
        (PermissionError("sudo wants a password"), Refusal, "a password$"),
        ("Killed\nexit status 137", Crashed, "Killed"),
        (reply(error="crashed: KeyError", log="Traceback", crashed=True), Crashed, "Traceback"),
        (reply("a text"), Crashed, "its agent's reply makes no sense"),
        (reply(error="the disk is full"), Refusal, "the disk is full"),
    ],
)
def test_each_failure_is_told_apart(remote, outputs, output, kind, words):
    outputs.append(output)
    with pytest.raises(Refusal, match=words) as raised:
        remote.call(HoldHost())
    assert raised.type is kind


def test_the_heartbeat_outlives_a_failed_renewal_and_says_so(remote, outputs, monkeypatch, caplog):
    monkeypatch.setattr(module, "LEASE_SECONDS", 0.004)
    outputs += [OSError("a passing fault"), reply(), reply()]
    remote.hold()
    with gevent.Timeout(5):
        while outputs:
            gevent.sleep(0.001)
    assert "its deploy lock was not renewed" in caplog.text
