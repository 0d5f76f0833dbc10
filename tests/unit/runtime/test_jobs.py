"""A job is joined only by the same request."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from sparkform.agent import jobs as agent
from sparkform.agent import paths
from sparkform.agent.protocol import decode
from sparkform.agent.system import read_json
from sparkform.resources.machine.packages.host import InstallPackages
from sparkform.runtime import jobs

FIRST = InstallPackages("packages", "apt", ["jq"], [], False, None)


@pytest.fixture
def host(root, monkeypatch):
    """Its job runs until someone waits for it."""
    started, running = [], set()

    def start(*argv):
        started.append(decode(agent.Job, read_json(paths.JOBS / "packages.request")))
        running.add("packages")

    def call(request):
        if isinstance(request, agent.WaitForJobs):
            running.clear()
            agent.Progress("packages").announce(agent.Status(ended=True))
        return request.run()

    monkeypatch.setattr(agent, "run", start)
    monkeypatch.setattr(agent, "is_running", running.__contains__)
    return SimpleNamespace(call=call, say=str, started=started)


@pytest.mark.parametrize(
    ("change", "is_joined"),
    [
        ({}, True),
        ({"proxy": "http://proxy.invalid", "label": "reworded"}, True),
        ({"required": ["jq", "tree"]}, False),
    ],
)
def test_another_request_waits_and_then_does_its_own_work(host, change, is_joined):
    jobs.start(host, FIRST)
    jobs.start(host, second := replace(FIRST, **change))
    assert host.started == ([FIRST] if is_joined else [FIRST, second])


def test_a_job_that_crashes_says_why(host, monkeypatch):
    monkeypatch.setattr(InstallPackages, "run", lambda self, progress: 1 / 0)
    jobs.start(host, FIRST)
    agent.main(["packages"])
    status = read_json(paths.JOBS / "packages.status")
    assert status["ended"] and status["crashed"] and "ZeroDivisionError" in status["error"]
