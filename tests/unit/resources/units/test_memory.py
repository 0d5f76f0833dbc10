"""What the kernel holds to no limit, the watch does; and what the budget cannot see is refused."""

import os

import pytest

from sparkform.agent.system import Failure
from sparkform.resources.units import drop_ins
from sparkform.resources.units.facts import _drop_ins
from sparkform.resources.units.host import memory, supervision
from sparkform.resources.units.host.probe import Deadline, Probe
from sparkform.resources.units.host.seen import Seen
from sparkform.resources.units.records import Record
from sparkform.resources.watch import host as watch
from support.facts import GIB, version

CHAT = "sparkform-chat.service"


@pytest.fixture
def leave(root, monkeypatch):
    """Sets what is available on a host whose floor is 1 GiB."""
    memory.MEMORY_FLOOR.parent.mkdir(parents=True)
    memory.MEMORY_FLOOR.write_text(f"# A heading\n{GIB}\n")
    monkeypatch.setattr(memory, "_MEMINFO", root / "meminfo")
    return lambda mib: (root / "meminfo").write_text(f"MemAvailable: {mib * 1024} kB\n")


def hold_on_the_gpu(monkeypatch, sizes):
    monkeypatch.setattr(memory, "_gpu_processes", lambda: {p: ("", s) for p, s in sizes.items()})


@pytest.mark.parametrize(("left", "ended"), [(1025, []), (900, ["sparkform-small.service"])])
def test_without_earlyoom_the_unit_furthest_beyond_its_claim_is_ended(
    leave, monkeypatch, left, ended
):
    units, found = {-1: version("big", claim=60 * GIB), -2: version("small", claim=GIB)}, []
    hold_on_the_gpu(monkeypatch, {-1: 59 * GIB, -2: 9 * GIB})
    monkeypatch.setattr(
        supervision, "processes_of", lambda one: {p for p in units if units[p] == one}
    )
    monkeypatch.setattr(supervision, "unit_state", lambda unit: {"InvocationID": "1"})
    monkeypatch.setattr(supervision, "_end", lambda unit, *why: found.append(unit))
    leave(left)
    supervision.relieve_shortage({one.unit: Record(one) for one in units.values()})
    assert found == ended


def test_a_load_is_stopped_at_the_floor(leave, monkeypatch):
    monkeypatch.setenv("MAINPID", str(os.getpid()))
    deadline = Deadline(60)
    leave(2000)
    deadline.pause("answered", 0)
    leave(900)
    with pytest.raises(Failure, match=r"had only 900(\.0)? MiB"):
        deadline.pause("answered", 0)


@pytest.mark.parametrize("kind", [{"declared_in": "x.py"}, {"kind": "app", "text": "--gpus all"}])
@pytest.mark.parametrize(("held", "is_ended"), [(GIB, False), (3 * GIB, True)])
def test_the_gpus_memory_counts_against_a_limit(root, monkeypatch, kind, held, is_ended):
    hold_on_the_gpu(monkeypatch, {-1: held, -2: 50 * GIB})
    monkeypatch.setattr(Probe, "run", lambda probe: None)
    fault = watch.judge(version(claim=2 * GIB, **kind), {-1}, Seen())
    assert ("more than its `memory` of 2.0 GiB" in (fault or "")) == is_ended


@pytest.mark.parametrize(
    ("place", "lines", "is_refused"),
    [
        (f"etc/systemd/system/{CHAT}", "Environment=LLAMA_ARG_CTX_SIZE=999999", True),
        (f"run/systemd/system/{CHAT}", "ExecStart=\n ExecStart = /bin/other", True),
        (f"etc/systemd/system.control/{CHAT}", "MemoryMax=infinity", True),
        ("etc/systemd/system/sparkform-.service", "OOMScoreAdjust=-1000", True),
        (f"etc/systemd/system/{CHAT}", "Nice=5\n# Environment=A=1", False),
        (f"etc/systemd/system/{CHAT}", "Environment=A=1\nX-OutsideBudget=yes", False),
        ("etc/systemd/system/sparkform-other.service", "Environment=A=1", False),
    ],
)
def test_a_drop_in(root, place, lines, is_refused):
    (root / f"{place}.d").mkdir(parents=True)
    (root / f"{place}.d/mine.conf").write_text(f"[Service]\n{lines}\n")
    assert len(list(drop_ins.objections([CHAT], _drop_ins()))) == is_refused
