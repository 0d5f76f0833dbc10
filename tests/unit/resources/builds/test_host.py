import pytest

from sparkform.resources.builds import host
from sparkform.resources.builds.host import job_count, parse_flags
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
    monkeypatch.setattr(host, "read_records", lambda: records)
    monkeypatch.setattr(host, "is_up", lambda unit: unit != "down")
    monkeypatch.setattr(host, "meminfo", lambda: {"MemTotal": 120 * GIB, "MemAvailable": 70 * GIB})
    monkeypatch.setattr(host.os, "sched_getaffinity", lambda _: range(20))
    assert host._jobs(gpu=True, reserve=8 * GIB) == 16
