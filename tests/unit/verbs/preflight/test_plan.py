from dataclasses import replace

import pytest

from sparkform.resources.content.artifacts.facts import Disk
from sparkform.resources.content.models.facts import FoundFile
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.machine.platform.facts import Identity, Toolkit
from sparkform.resources.workloads.managed.plan import OwnersUnits
from sparkform.verbs.preflight.plan import HostFacts, plan
from support.facts import EMPTY_STORE, GIB, NO_BUILDS, SPARK, running, version


def plan_on(node, stored=EMPTY_STORE, units=(), **platform):
    owners = OwnersUnits.of(found := running(*units), {}, ())
    return plan(node, HostFacts(replace(SPARK, **platform), NO_BUILDS, stored, found, owners))


def profile(**changes):
    return {"profile": replace(STOCK_SPARK, **changes)}


@pytest.mark.parametrize(
    ("found", "words"),
    [
        ({}, None),
        (profile(gpu=None), "has no usable GPU"),
        (profile(gpu=None) | {"gpu_report": "Driver/library version mismatch"}, "loaded; reboot"),
        (profile(gpu=None) | {"gpu_report": "No devices were found"}, "dist-upgrade"),
        (profile(gpu=None) | {"gpu_report": "it couldn't communicate"}, "no NVIDIA module"),
        (profile(cuda=None), "has no nvcc"),
        (profile(cuda=Toolkit("/usr/bin/nvcc", (12, 0))), "only CUDA 12.0, at /usr/bin/nvcc"),
        (profile(memory=8 * GIB), "the host has 8.0 GiB"),
        ({"strangers": {"python (pid 7)": 115 * GIB}}, "115.0 GiB for python (pid 7)"),
        ({"units": [version("job", claim=115 * GIB, declared_in="x.py")]}, "115.0 GiB for job"),
        ({"listeners": {30000: "ollama (pid 7)"}}, "ollama (pid 7) already listens on port 30000"),
        ({"stored": replace(EMPTY_STORE, disk=Disk(2, GIB))}, "of disk for /var/lib/sparkform"),
        ({"stored": replace(EMPTY_STORE, unmounted=["/var"])}, "/var is not mounted"),
    ],
)
def test_a_host_that_cannot_carry_its_services_is_refused(folder, found, words):
    made = plan_on(folder.service().nodes()["a"], **found)
    assert [words in str(problem) for problem in made.problems] == ([True] if words else [])
    assert made.steps == []


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (FoundFile("/m.gguf", GIB, 1, True), None),
        (FoundFile("/other.gguf", GIB, 1, True), "a has no /m.gguf"),
        (FoundFile("/m.gguf", GIB, 1, False), "may not read /m.gguf"),
        (FoundFile("/m.gguf", 9 * GIB, 1, True), "that its files alone take"),
    ],
)
def test_a_model_that_is_already_on_the_host(folder, file, words):
    node = folder.service("memory: 4 GiB", model="{path: /m.gguf}").nodes()["a"]
    problems = plan_on(node, replace(EMPTY_STORE, foreign={file.path: file})).problems
    assert [words in str(problem) for problem in problems] == ([True] if words else [])


@pytest.mark.parametrize(
    ("found", "part", "words"),
    [
        ({"last_healthy": SPARK.versions | {"kernel": "6.11"}}, "notes", "kernel 6.11 -> 6.17.0"),
        ({"identity": Identity(False, "DGXH100", None)}, "warnings", "not a DGX Spark"),
        ({"jobs": ["switch", "models-x"]}, "wait_for", "switch"),
    ],
)
def test_what_is_said_or_waited_for_first(folder, found, part, words):
    (only,) = getattr(plan_on(folder.service().nodes()["a"], **found), part)
    assert words in only


def test_what_kexec_handover_holds_is_taken_off_the_budget(folder):
    node = folder.service("memory: 105 GiB").nodes()["a"]
    assert plan_on(node).problems == []
    (problem,) = plan_on(node, meminfo={"CmaTotal": 0, "CmaFree": 9 * GIB}).problems
    assert "9.4 GiB for kexec handover" in problem.cause and "kho=off" in problem.fix
