from dataclasses import replace

import pytest

from sparkform.agent.protocol import encode
from sparkform.agent.records import Pause, write_state
from sparkform.agent.system import Failure
from sparkform.resources.gateway import records
from sparkform.resources.gateway.host import on_demand
from sparkform.resources.gateway.host.router import Usage, following
from sparkform.resources.units.host import failed_loads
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
