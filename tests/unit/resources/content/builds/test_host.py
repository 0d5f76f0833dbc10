import json
import os

import pytest

from sparkform.agent import paths
from sparkform.resources.content.builds.facts import ReadBuilds
from sparkform.resources.content.builds.host import make
from sparkform.resources.content.builds.host.install import RehashBuilds, install, parse_flags
from sparkform.resources.content.builds.host.make import job_count
from sparkform.resources.units.records import Record, Version

GIB = 2**30


@pytest.mark.parametrize(("spare", "jobs"), [(110 * GIB, 20), (9 * GIB, 4), (-GIB, 1)])
def test_a_build_fits_the_memory_that_services_leave(spare, jobs):
    assert job_count(spare, cores=20, gpu=True) == jobs


def test_flags_and_their_values_are_read_from_help():
    text = (
        "----- common -----\n"
        "-fa,   --flash-attn [on|off]   use it\n"
        "--no-mmap                      read the file\n"
        "                               - none: --not-a-flag\n"
        "-kvu,  --kv-unified, -no-kvu\n"
    )
    switches = dict.fromkeys(("--no-mmap", "-kvu", "--kv-unified", "-no-kvu"), "")
    assert parse_flags(text) == {"-fa": "[on|off]", "--flash-attn": "[on|off]"} | switches


def test_running_services_count_at_their_worst_case(monkeypatch):
    units = "up", "also-up", "down"
    records = {unit: Record(Version(unit, "", unit, 40 * GIB, 1, unit)) for unit in units}
    monkeypatch.setattr(make, "read_records", lambda: records)
    monkeypatch.setattr(make, "is_up", lambda unit: unit != "down")
    monkeypatch.setattr(make, "meminfo", lambda: {"MemTotal": 120 * GIB, "MemAvailable": 70 * GIB})
    monkeypatch.setattr(make.os, "sched_getaffinity", lambda _: range(20))
    assert make._jobs(gpu=True, reserve=8 * GIB) == 16


ID = "0123456789abcdef"


@pytest.fixture
def made(root):
    """Installs a build, and gives its library."""

    def make_build():
        (binaries := paths.BUILDS / "work/bin").mkdir(parents=True, exist_ok=True)
        (binaries / "llama-server").write_text("#!/bin/sh\necho version: 1\n")
        (binaries / "llama-server").chmod(0o755)
        (binaries / "libggml.so.0").write_text("code")
        (binaries / "libggml.so").symlink_to("libggml.so.0")
        install(lambda doing: None, binaries.parent, paths.BUILDS / ID, "a build", gpu=False)
        return paths.BUILDS / ID / "bin/libggml.so.0"

    return make_build


@pytest.mark.parametrize(
    ("harm", "is_damaged"),
    [
        (lambda library: library.write_text("\0\0\0\0"), True),
        (lambda library: library.unlink(), True),
        (lambda library: library.with_suffix("").unlink(), True),
        (lambda library: (library.parents[1] / paths.MANIFEST).write_text("{"), True),
        (lambda library: os.utime(library, (1, 1)), False),
    ],
    ids=["zeroed", "deleted", "a link deleted", "its manifest damaged", "only touched"],
)
def test_a_damaged_build_is_replaced_around_the_owners_file(made, harm, is_damaged):
    harm(library := made())
    (notes := library.with_name("notes.txt")).write_text("mine")
    assert ReadBuilds().run().damaged == ({ID} if is_damaged else set())
    made()
    assert list(ReadBuilds().run().builds) == [ID] and notes.read_text() == "mine"


def test_a_rehash_finds_damage_that_left_the_date_alone(made):
    written = (library := made()).stat().st_mtime_ns
    library.write_text("cOde")
    os.utime(library, ns=(written, written))
    assert not ReadBuilds().run().damaged
    RehashBuilds("", "", [paths.BUILDS / ID]).run(lambda doing: None)
    assert ReadBuilds().run().damaged == {ID}


def test_a_released_build_gets_its_list_without_the_owners_file(made):
    manifest = (library := made()).parents[1] / paths.MANIFEST
    stored = json.loads(manifest.read_text())
    first = {key: stored[key] for key in ("label", "flags", "rpc_server", "version")}
    first["sizes"] = {path.name: path.stat().st_size for path in library.parent.iterdir()}
    manifest.write_text(json.dumps({"format": 1, **first}))
    library.with_name("notes.txt").write_text("mine")
    assert ReadBuilds().run().unlisted == {ID}
    RehashBuilds("", "", [paths.BUILDS / ID]).run(lambda doing: None)
    assert json.loads(manifest.read_text()) == stored
