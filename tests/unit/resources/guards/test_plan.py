from dataclasses import replace

import pytest

from sparkform.agent import paths
from sparkform.agent.bundle import agent_zip
from sparkform.agent.bytecode import source_digest
from sparkform.agent.system import run
from sparkform.agent.systemd import unit_states
from sparkform.resources.guards.desired import (
    CONTAINERS_SLICE,
    EARLYOOM,
    EARLYOOM_SETTINGS,
    NEEDRESTART_SETTINGS,
    WATCH,
    guard_files,
)
from sparkform.resources.guards.facts import GuardFacts
from sparkform.resources.guards.host import remove_files, units_changed_by
from sparkform.resources.guards.plan import plan
from sparkform.resources.machine.packages.host import borrow
from support.facts import lines_of
from support.fleets import PAIR
from support.registry import layer
from support.systemd import Process

BARE = GuardFacts("", False, False, {}, set())
AGENT, USER = "install sparkform's agent", "add the units' user"
ALL_FILES = [f"set up {EARLYOOM}", f"set up {WATCH}", "write /opt/sparkform/memory-floor"]


def converged(node):
    digest = source_digest(agent_zip())
    return GuardFacts(digest, True, True, guard_files(node), {EARLYOOM, WATCH})


@pytest.mark.parametrize(
    ("drift", "lines"),
    [
        ({}, []),
        (vars(BARE), [AGENT, *ALL_FILES, USER]),
        ({"agent_digest": "an older one"}, [AGENT]),
        ({"working": {EARLYOOM}}, [f"set up {WATCH}"]),
        ({"files": {EARLYOOM_SETTINGS: "edited"}}, ALL_FILES),
        ({"has_needrestart": True}, [f"write {NEEDRESTART_SETTINGS}"]),
        ({"has_user": False}, [USER]),
        ({"has_unsound_record": True}, ["write both copies of its records"]),
    ],
)
def test_what_has_drifted_is_set_up_again(folder, drift, lines):
    node = folder.write(PAIR).nodes()["a"]
    assert lines_of(plan(node, replace(converged(node), **drift))) == lines


def test_a_host_that_serves_nothing_gets_nothing(folder):
    assert plan(folder.host("").nodes()["a"], BARE).steps == []


@pytest.mark.parametrize("gets_units", [False, True])
def test_every_unit_is_watched(folder, gets_units):
    node = (folder.host("") if gets_units else folder.service()).nodes()["a"]
    assert f"set up {WATCH}" in lines_of(plan(node, BARE, gets_units=gets_units))


@pytest.mark.parametrize("was_on", [False, True])
def test_earlyoom_is_left_as_it_was_found(systemd, was_on):
    paths.UNITS.mkdir(parents=True)
    if was_on:
        systemd.processes[EARLYOOM] = Process("ExecStart=/earlyoom", "1", answers=True)
        run("systemctl", "enable", EARLYOOM)
    borrow(EARLYOOM)
    systemd.processes[EARLYOOM] = Process("ExecStart=/earlyoom", "2", answers=True)
    run("systemctl", "enable", EARLYOOM)
    borrow(EARLYOOM)
    remove_files([])
    state = unit_states(EARLYOOM)[EARLYOOM]
    assert (state["ActiveState"] == "active", state["UnitFileState"] == "enabled") == (was_on,) * 2


def test_containers_may_not_swap_and_saying_so_restarts_nothing(folder, registry):
    registry.publish("lab/vllm:1", [layer({})])
    keys = f"engine: vllm, image: {registry.name}/lab/vllm:1, memory: 0.5"
    node = folder.service(keys, model="{path: /m}").nodes()["a"]
    del (found := converged(node)).files[CONTAINERS_SLICE]
    (step,) = plan(node, found).steps
    assert "MemorySwapMax=0" in step.request.files[CONTAINERS_SLICE] and step.request.units == []


def test_only_a_drop_in_changes_another_unit():
    assert list(units_changed_by([EARLYOOM_SETTINGS, NEEDRESTART_SETTINGS])) == [EARLYOOM]
