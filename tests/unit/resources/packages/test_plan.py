import pytest

from sparkform.agent.records import host_record
from sparkform.resources.packages import host
from sparkform.resources.packages.facts import PackageFacts
from sparkform.resources.packages.plan import plan

TOOLS = {"cmake", "g++", "git", "make"}
RDMA = "libibverbs-dev"


@pytest.mark.parametrize(
    ("keys", "installed", "unavailable", "required", "optional"),
    [
        ("", set(), set(), ["cmake", "earlyoom", "g++", "git", "make"], [RDMA]),
        ("", {*TOOLS, "earlyoom", RDMA}, set(), [], []),
        ("packages: [jq]", {*TOOLS, "earlyoom", RDMA}, set(), ["jq"], []),
        ("download: controller", TOOLS - {"git"}, set(), [], ["earlyoom", RDMA]),
        ("", {*TOOLS, "earlyoom"}, {RDMA}, [], []),
    ],
)
def test_only_what_is_absent_is_installed(folder, keys, installed, unavailable, required, optional):
    made = plan(folder.service(host=keys).nodes()["a"], PackageFacts(installed, unavailable))
    asked = [(step.request.required, step.request.optional) for step in made.steps]
    assert asked == ([(required, optional)] if required or optional else [])
    assert ["RPC cannot use RDMA" in text for text in made.warnings] == [True] * len(unavailable)


@pytest.mark.parametrize(
    ("update", "install", "is_remembered"),
    [
        (None, f"E: Unable to locate package {RDMA}", True),
        ("E: Failed to fetch a list", f"E: Unable to locate package {RDMA}", False),
        (None, "E: Failed to fetch a package  Temporary failure resolving", False),
    ],
)
def test_a_failure_that_may_pass_is_not_remembered(
    root, monkeypatch, update, install, is_remembered
):
    logs = {"update": update, "install": install}
    monkeypatch.setattr(host, "Apt", lambda *_: lambda doing, verb, *words: logs[verb])
    assert host.InstallPackages("packages", "apt", [], [RDMA], False, None).run(None) == [RDMA]
    assert host_record().unavailable == ({RDMA} if is_remembered else set())
