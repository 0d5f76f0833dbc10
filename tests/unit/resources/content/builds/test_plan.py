import tarfile
from dataclasses import replace

import pytest

from sparkform.resources.content.artifacts.host.peers import FromPeer
from sparkform.resources.content.artifacts.plan import Supplier
from sparkform.resources.content.builds.desired import builds_of
from sparkform.resources.content.builds.host.make import Archive, Commit, Compile
from sparkform.resources.content.builds.plan import plan
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from support.facts import EMPTY_STORE, NO_BUILDS
from support.fleets import TINY

PEER = Supplier("b", ["10.0.0.2"], 1, "key")


@pytest.mark.parametrize(
    ("source", "peer", "work", "way", "uploads"),
    [
        ("{}", None, "compile", (Compile, Commit), 0),
        ("{}", PEER, "compile", (FromPeer, type(None)), 0),
        ("{archive: source.tar}", None, "compile", (Compile, Archive), 1),
        ("{prebuilt: binaries}", None, "install", (Archive, type(None)), 1),
    ],
)
def test_the_way_to_a_build(folder, source, peer, work, way, uploads):
    (folder.path / "binaries").mkdir()
    (folder.path / "binaries/llama-server").write_text("a program")
    with tarfile.open(folder.path / "source.tar", "w") as archive:
        archive.add(folder.path / "binaries", "llama.cpp")
    node = folder.service(host=f"llama_cpp: {source}").nodes()["a"]
    (build,) = plan(node, STOCK_SPARK, NO_BUILDS, EMPTY_STORE)
    attempt = build.attempt(peer, False)
    assert (build.is_present, build.work.split()[0]) == (False, work)
    assert (type(attempt.job.way), type(getattr(attempt.job.way, "source", None))) == way
    assert (len(attempt.uploads), attempt.has_fallback) == (uploads, peer is PEER)


@pytest.mark.parametrize(
    ("keys", "present"), [("", [True]), (", llama_cpp: {cmake: {A: 1}}", [True, False])]
)
def test_services_share_a_build_unless_one_asks_for_its_own(folder, keys, present):
    services = f"services: {{x: {{model: {TINY}}}, y: {{model: {TINY}, port: 2000{keys}}}}}"
    node = folder.host(services).nodes()["a"]
    found = replace(NO_BUILDS, builds={builds_of(node, STOCK_SPARK)[0].id: None})
    assert [build.is_present for build in plan(node, STOCK_SPARK, found, EMPTY_STORE)] == present


@pytest.mark.parametrize(
    ("keys", "found", "native"),
    [
        ("accelerator: cpu", {}, "OFF"),
        ("", {}, "ON"),
        ("accelerator: cpu", {"has_gb10_cores": False}, "ON"),
        ("accelerator: cpu", {"compiler": "15.1.0"}, "ON"),
        ("accelerator: cpu, llama_cpp: {cmake: {GGML_NATIVE: 'ON'}}", {}, "ON"),
    ],
)
def test_a_gb10_that_computes_on_its_cores_is_built_for_them(folder, keys, found, native):
    node = folder.service(host=keys).nodes()["a"]
    profile = replace(replace(STOCK_SPARK, has_gb10_cores=True), **found)
    (build,) = builds_of(node, profile)
    assert build.cmake["GGML_NATIVE"] == native
    assert ("GGML_CPU_ARM_ARCH" in build.cmake) == (native == "OFF")
    # Or an upgrade of sparkform would restart its services.
    assert build.id == builds_of(node, replace(profile, has_gb10_cores=False))[0].id
