"""What a unit waits for before its program starts."""

from dataclasses import replace
from pathlib import Path

import pytest

from sparkform.agent.system import Failure
from sparkform.resources.units.host import loading, prestart, probe
from sparkform.resources.units.host.loading import Starter
from sparkform.resources.units.host.starts import Start, read_start, write_start
from sparkform.resources.units.records import Record, write_record
from support.facts import GIB, version

OTHER = version("b")


@pytest.fixture
def memory(root, monkeypatch, tmp_path):
    found = {"MemAvailable": 115 * GIB, "MemFree": 41 * GIB}
    monkeypatch.setattr(prestart, "meminfo", lambda: found)
    monkeypatch.setattr(prestart, "describe_holders", lambda: "python (pid 7) holds 70 GiB")
    monkeypatch.setattr(prestart, "retained_by_driver", lambda: 0)
    monkeypatch.setattr(prestart, "_DROP_CACHES", tmp_path / "drop_caches")
    monkeypatch.setattr("os.sync", lambda: None)
    prestart._DROP_CACHES.touch()
    return found


def test_it_waits_a_minute_for_memory_and_then_names_who_holds_it(memory, pauses):
    memory["MemAvailable"] = 38 * GIB
    with pytest.raises(Failure, match=r"needs 60.0 GiB and only 38.0 GiB.*python \(pid 7\)"):
        prestart.take_turn("u", "a", 60 * GIB, drop_cache=False)
    assert (sum(pauses), read_start("u").stage) == (60, "memory")


def test_it_starts_once_memory_comes_free(memory, monkeypatch):
    memory["MemAvailable"] = 38 * GIB
    monkeypatch.setattr("time.sleep", lambda _: memory.update(MemAvailable=60 * GIB))
    prestart.take_turn("u", "a", 60 * GIB, drop_cache=False)
    assert read_start("u").stage == "loading"


def test_waiting_for_a_worker_has_no_limit(memory, pauses, monkeypatch):
    monkeypatch.setattr(prestart, "accepts_a_client", lambda worker: sum(pauses) >= 3600)
    prestart.take_turn("u", "a", GIB, drop_cache=False, workers=["worker:1"])
    assert (sum(pauses), read_start("u").stage) == (3600, "loading")


@pytest.mark.parametrize(
    ("free", "asks", "is_dropped"), [(100, True, False), (61, True, True), (41, False, False)]
)
def test_the_page_cache_is_dropped_for_an_engine_that_counts_it_as_used(
    memory, free, asks, is_dropped
):
    memory["MemFree"] = free * GIB
    prestart.take_turn("u", "a", 60 * GIB, drop_cache=asks)
    assert prestart._DROP_CACHES.read_text() == ("3\n" if is_dropped else "")


def test_memory_that_the_driver_has_kept_is_asked_back(memory, monkeypatch):
    def shrink(seconds):
        memory["MemAvailable"] += 80 * GIB if prestart._DROP_CACHES.read_text() else 0

    memory["MemAvailable"] = 38 * GIB
    monkeypatch.setattr(prestart, "retained_by_driver", lambda: 80 * GIB)
    monkeypatch.setattr("time.sleep", shrink)
    prestart.take_turn("u", "a", 60 * GIB, drop_cache=False)
    assert read_start("u").stage == "loading"


def test_what_kexec_handover_holds_is_not_available(memory, pauses):
    memory |= {"CmaTotal": 0, "CmaFree": 9 * GIB}
    with pytest.raises(Failure, match=r"needs 110.0 GiB and only 105.6 GiB"):
        prestart.take_turn("u", "a", 110 * GIB, drop_cache=False)
    assert not prestart._DROP_CACHES.read_text()


@pytest.mark.parametrize("failed_loads", [0, 1])
def test_a_server_on_the_gpu_gets_a_cache_and_after_a_failed_load_no_page_cache(
    memory, monkeypatch, failed_loads
):
    owners = {}
    monkeypatch.setattr(prestart, "_begin", lambda *_: (None, ""))
    monkeypatch.setattr(prestart, "_await_gpu", lambda *_: None)
    monkeypatch.setattr("shutil.chown", owners.__setitem__)
    write_start("u", Start(failed_loads=failed_loads))
    prestart.main(["u", "--claim", str(60 * GIB), "--rank", "a", "--gpu", "llama-server"])
    assert owners == {prestart.CUDA_CACHES / "u": "sparkform"} and all(map(Path.is_dir, owners))
    assert bool(prestart._DROP_CACHES.read_text()) == bool(failed_loads)


@pytest.mark.parametrize(
    ("state", "stage", "rank", "is_its_turn"),
    [
        ("activating start-post", "loading", "a", False),
        ("activating start-pre", "turn", "a", True),
        ("activating start-pre", "turn", "c", False),
        ("activating start-pre", "gpu", "c", False),
        ("activating start-pre", "memory", "c", True),
        ("activating start-pre", "peers", "c", True),
        ("activating auto-restart", "loading", "c", True),
        ("active running", "ready", "c", True),
        ("failed failed", "loading", "c", True),
    ],
)
def test_units_load_one_at_a_time_and_in_order(root, monkeypatch, state, stage, rank, is_its_turn):
    write_record(OTHER.unit, Record(OTHER))
    write_start(OTHER.unit, Start("1", stage=stage))
    shown = dict(zip(("ActiveState", "SubState"), state.split(), strict=True), InvocationID="1")
    monkeypatch.setattr(loading, "process_states", lambda *units: dict.fromkeys(units, shown))
    assert loading.is_turn_of("u", rank, 0) == is_its_turn


BOOTS, SHARE, APP = Starter("1-a"), Starter("0-a"), Starter("3-a")
ASKED_FOR, TRIED = Starter("1-b", is_on_demand=True), Starter("1-b", is_on_trial=True)


@pytest.mark.parametrize(
    ("own", "waits_for"),
    [
        (SHARE, [BOOTS, SHARE, ASKED_FOR, TRIED]),
        (BOOTS, [BOOTS, SHARE]),
        (APP, [BOOTS, SHARE]),
        (ASKED_FOR, [SHARE]),
    ],
)
def test_who_waits_for_whom(own, waits_for):
    assert list(filter(own.waits_for, [BOOTS, SHARE, APP, ASKED_FOR, TRIED])) == waits_for


@pytest.mark.parametrize(
    ("rank", "leaves", "is_its_turn"), [("1-b", 30, True), ("1-b", 29, False), ("3-b", 0, True)]
)
def test_two_load_together_only_if_there_is_memory_for_both(
    root, monkeypatch, rank, leaves, is_its_turn
):
    write_record(OTHER.unit, Record(replace(OTHER, rank=rank, is_on_demand=rank == "1-b")))
    write_start(OTHER.unit, Start("1", stage="loading", leaves=leaves))
    shown = {"ActiveState": "activating", "SubState": "start-post", "InvocationID": "1"}
    monkeypatch.setattr(loading, "process_states", lambda *units: dict.fromkeys(units, shown))
    assert loading.is_turn_of("u", "1-u", 30) == is_its_turn


def test_an_app_that_is_out_of_time_is_not_ended_under_an_engine_that_measures(monkeypatch):
    engines = ["big"]
    monkeypatch.setattr(probe, "measuring", lambda: engines)
    monkeypatch.setenv("MAINPID", "1")
    (deadline := probe.Deadline(-1, "app")).pause("answered", 0)
    engines.clear()
    with pytest.raises(Failure, match="had not answered"):
        deadline.pause("answered", 0)
