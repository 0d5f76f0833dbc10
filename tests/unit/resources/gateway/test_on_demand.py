from contextlib import contextmanager, suppress
from dataclasses import replace
from unittest.mock import patch

import pytest

from sparkform.agent.protocol import encode
from sparkform.agent.records import Pause, write_state
from sparkform.agent.system import Failure
from sparkform.resources.gateway import records
from sparkform.resources.gateway.host import on_demand
from sparkform.resources.gateway.host.router import Usage, following
from sparkform.resources.units.host import failed_loads
from sparkform.resources.units.host.starts import note_stage, read_start, write_start
from sparkform.resources.units.plan import UnitPlan
from sparkform.resources.units.records import record_of
from sparkform.verbs.pauses.host import SetPauses
from support.facts import version
from support.gateway import routing

BOOT = version("boot", "/boot", claim=30, port=9)
A, B, C = (
    version(name, f"/{name}", claim=30, port=port, is_on_demand=True, idle_seconds=60)
    for port, name in enumerate("abc", start=1)
)


def converge(systemd, *versions):
    plan = UnitPlan(systemd.facts(), 100)
    for one in versions:
        plan.want(one, one.service)
    return (step := plan.step("run")) and step.request.run(lambda doing: None)


def wake(version):
    with on_demand.awake(lambda: record_of(version.unit).current):
        pass


def loaded(systemd):
    return "".join(
        sorted(program[1:] for program in systemd.answering().values() if program != "/boot")
    )


@pytest.fixture
def host(systemd, monkeypatch):
    monkeypatch.setattr(on_demand.memory, "available", lambda: 100)
    write_state(records.RECORD, encode(routing()))
    assert converge(systemd, A, B, C, BOOT) == {}
    return systemd


def test_each_is_proved_and_none_boots_or_displaces_one_that_does(host):
    boot = host.processes[BOOT.unit]
    assert loaded(host) == "bc" and converge(host, A, B, C, BOOT) is None
    wake(A)
    assert loaded(host) == "ac" and host.processes[BOOT.unit] is boot and host.peak == 90
    host.reboot()
    assert list(host.answering()) == [BOOT.unit] and converge(host, A, B, C, BOOT) is None


def test_one_that_boots_keeps_its_room_while_down_but_not_while_paused(host):
    del host.processes[BOOT.unit]
    wake(A)
    assert loaded(host) == "ac"
    SetPauses([Pause(None, "boot")]).run()
    wake(B)
    assert loaded(host) == "abc"
    SetPauses([]).run()
    assert converge(host, A, B, C, BOOT) == {} and host.peak == 90


def test_others_make_way_for_what_it_needs_while_it_loads(host):
    assert converge(host, replace(A, text=A.text.replace("=/a", "=/d"), allowance=20)) == {}
    assert loaded(host) == "d"
    for one, expected in ((B, "bd"), (C, "bc"), (A, "d")):
        wake(one)
        assert loaded(host) == expected


def test_sleepers_leave_a_share_that_boots_the_room_to_load_again(host):
    converge(host, A, B, C, replace(BOOT, text=BOOT.text + "\nNice=1", allowance=20))
    for one in (A, B):
        wake(one)
        assert loaded(host) == one.service


def test_a_bad_change_leaves_the_old_version_for_the_next_request(host):
    bad = replace(A, text=A.text.replace("=/a", "=/bad"))
    assert converge(host, bad, B, C, BOOT)[A.unit].is_asleep
    wake(A)
    assert "a" in loaded(host)


def test_how_it_starts_changes_with_no_restart(host):
    running = host.processes[C.unit]
    assert converge(host, replace(C, is_on_demand=False), replace(BOOT, is_on_demand=True)) == {}
    assert host.processes[C.unit] is running
    host.reboot()
    assert list(host.answering()) == [C.unit]


def test_failed_loads_are_spaced_out_until_a_run(host):
    (path := on_demand.lifecycle.UNITS / A.unit).write_text(A.text.replace("=/a", "=/bad"))
    host.loaded.pop(A.unit)
    for said in ("`sparkform status` says why", "says why", "not tried again for 10 s"):
        with pytest.raises(Failure, match=said):
            wake(A)
        assert A.unit not in host.processes
    path.write_text(A.text)
    assert converge(host, A) == {} and not failed_loads.failed_loads(A).count


class Waits(BaseException):
    pass


def try_to_wake(version):
    """Tell whether it loads with no wait."""
    with patch.object(on_demand.time, "sleep", side_effect=Waits), suppress(Waits):
        wake(version)
        return True
    return False


@contextmanager
def meanwhile(host, command, act):
    """Do `act` when a command is first run, as another process might."""
    results = []

    def fails(step):
        if step.startswith(command):
            host.fails = lambda step: False
            results.append(act())

    host.fails = fails
    yield results


@pytest.mark.parametrize("command", ["systemctl stop", "systemctl start"])
@pytest.mark.parametrize(("claim", "is_loaded"), [(30, True), (70, True), (71, False)])
def test_a_change_holds_up_only_one_that_does_not_fit_beside_it(host, command, claim, is_loaded):
    changed = version("boot", "/boot2", claim=claim, port=9)
    with meanwhile(host, f"{command} {BOOT.unit}", lambda: try_to_wake(A)) as results:
        assert converge(host, changed) == {}
    assert results == [is_loaded] and (A.unit in host.answering()) == is_loaded
    assert host.peak <= 100 and host.answering()[BOOT.unit] == "/boot2"


def test_a_load_leaves_the_room_for_the_way_back(host):
    converge(host, version("boot", "/boot", claim=60, port=9))
    shrunk = version("boot", "/bad", claim=10, port=9)
    with meanwhile(host, "systemctl start", lambda: list(map(try_to_wake, (A, B)))) as results:
        assert converge(host, shrunk)[BOOT.unit].restored
    assert results == [[True, True]] and loaded(host) == "b" and host.peak <= 100


def test_one_that_is_being_changed_waits_for_its_change(host):
    changed = replace(A, text=A.text.replace("=/a", "=/d"))
    with meanwhile(host, "systemctl stop", lambda: try_to_wake(A)) as results:
        assert converge(host, version("boot", "/new", 30, 9), changed) == {}
    assert results == [False]


@pytest.mark.parametrize(("claim", "is_loaded"), [(10, True), (40, True), (41, False)])
def test_a_swap_holds_up_only_one_that_does_not_fit_beside_it(host, claim, is_loaded):
    other = version("d", "/d", claim=claim, port=4, is_on_demand=True)
    converge(host, other)
    host.reboot()
    wake(B), wake(C)
    with meanwhile(host, f"systemctl stop {B.unit}", lambda: try_to_wake(other)) as results:
        wake(A)
    assert results == [is_loaded] and "a" in loaded(host) and host.peak <= 100


def test_a_change_waits_for_a_load_whose_memory_it_needs(host):
    def change():
        with patch.object(on_demand.time, "sleep", side_effect=Waits), pytest.raises(Waits):
            converge(host, version("boot", "/boot2", claim=90, port=9))
        return host.answering()[BOOT.unit]

    with meanwhile(host, f"systemctl start {A.unit}", change) as results:
        wake(A)
    assert results == ["/boot"] and host.peak <= 100


def test_of_two_that_compete_the_first_to_be_asked_for_loads_first(host, monkeypatch):
    host.reboot()
    monkeypatch.setitem(on_demand._waiting, B.unit, B)
    assert not try_to_wake(A) and try_to_wake(B) and try_to_wake(A)


@pytest.mark.parametrize("act", ["a swap", "a change", "idle"])
def test_nothing_stops_while_an_engine_measures_the_memory(host, monkeypatch, act):
    write_start(BOOT.unit, replace(read_start(BOOT.unit), rank="0-boot", stage="loading"))
    later = on_demand.time.monotonic() + 61
    acts = {
        "a swap": lambda: wake(A),
        "a change": lambda: converge(host, replace(B, text=B.text.replace("=/b", "=/e"))),
        "idle": on_demand.unload_idle,
    }
    on_demand.unload_idle()
    monkeypatch.setattr(on_demand.time, "monotonic", lambda: later + 61)
    before = dict(host.processes)
    with patch.object(on_demand.time, "sleep", side_effect=Waits), suppress(Waits):
        acts[act]()
    assert host.processes == before
    note_stage(BOOT.unit, "ready")
    acts[act]()
    assert host.processes.get(B.unit) is not before[B.unit]


def test_only_one_that_has_been_idle_for_its_time_is_unloaded(host, monkeypatch):
    converge(host, replace(C, idle_seconds=0))
    on_demand.unload_idle()
    assert loaded(host) == "bc"
    later = on_demand.time.monotonic() + 61
    monkeypatch.setattr(on_demand.time, "monotonic", lambda: later)
    on_demand.unload_idle()
    assert loaded(host) == "c"


@pytest.mark.parametrize(
    ("earlier", "figures", "last"),
    [
        (Usage("1", 10), {"scur": "0", "lastsess": "20"}, 80),
        (Usage("1", 10), {"scur": "1", "lastsess": "20"}, 100),
        (Usage("1", 90, is_busy=True), {"scur": "0", "lastsess": "50"}, 100),
        (Usage("1", 70), {"scur": "0", "lastsess": "-1"}, 70),
        (Usage("1", 70), {}, 70),
        (Usage("0", 10), {}, 100),
    ],
)
def test_use_outlasts_a_long_stream_and_a_reload(earlier, figures, last):
    assert following(earlier, "1", figures, now=100).last == last
