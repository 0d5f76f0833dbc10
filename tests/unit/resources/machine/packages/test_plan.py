from contextlib import nullcontext
from subprocess import CompletedProcess

import pytest

from sparkform.agent.records import host_record
from sparkform.agent.system import Failure
from sparkform.resources.machine.packages import host
from sparkform.resources.machine.packages.facts import PackageFacts
from sparkform.resources.machine.packages.plan import plan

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
    monkeypatch.setattr(host, "run", lambda *argv, **_: CompletedProcess(argv, 0, ""))
    logs = {"update": update, "install": install}
    monkeypatch.setattr(host, "Apt", lambda *_: lambda doing, verb, *words: logs[verb])
    assert host.InstallPackages("packages", "apt", [], [RDMA], False, None).run(None) == [RDMA]
    assert host_record().unavailable == ({RDMA} if is_remembered else set())


@pytest.mark.parametrize(
    ("simulated", "is_refused"),
    [
        ("Inst libnvidia-compute-580 [580.142-0] (580.173.02-0 NVIDIA:24.04 [arm64])", True),
        ("Inst containerd.io [1.7.27-1] (2.2.1-1 Docker CE:noble [arm64])", True),
        ("Inst nvidia-cuda-doc (12.0 Ubuntu:24.04/noble [all])", False),
        ("Inst libc6 [2.39-0ubuntu8.4] (2.39-0ubuntu8.6 Ubuntu:24.04/noble [arm64])", False),
    ],
)
def test_no_package_takes_the_platform_along(root, monkeypatch, simulated, is_refused):
    verbs = []
    monkeypatch.setattr(host, "Apt", lambda *_: lambda doing, verb, *words: verbs.append(verb))
    monkeypatch.setattr(host, "run", lambda *argv, **_: CompletedProcess(argv, 0, simulated))
    with pytest.raises(Failure) if is_refused else nullcontext():
        host.InstallPackages("packages", "apt", ["nvtop"], [], False, None).run(None)
    assert ("install" not in verbs) == is_refused
