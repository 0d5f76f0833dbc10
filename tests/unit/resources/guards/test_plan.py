from dataclasses import replace
from hashlib import sha256

import pytest

from sparkform.agent.bundle import agent_zip
from sparkform.resources.guards.desired import EARLYOOM, EARLYOOM_SETTINGS, WATCH, guard_files
from sparkform.resources.guards.facts import GuardFacts
from sparkform.resources.guards.plan import plan
from support.facts import lines_of
from support.fleets import TINY

PAIR = f"hosts: {{b: , a: {{services: {{chat: {{model: {TINY}, workers: b}}}}}}}}"
PAIR += "\nlinks: [{hosts: [a, b]}]"
BARE = GuardFacts("", False, False, {}, set())
AGENT, USER = "install sparkform's agent", "add the engines' user"


def converged(node):
    digest = sha256(agent_zip()).hexdigest()
    return GuardFacts(digest, True, True, guard_files(node), {EARLYOOM, WATCH})


@pytest.mark.parametrize(
    ("drift", "lines"),
    [
        ({}, []),
        (vars(BARE), [AGENT, f"set up {EARLYOOM}", f"set up {WATCH}", USER]),
        ({"agent_digest": "an older one"}, [AGENT]),
        ({"working": {EARLYOOM}}, [f"set up {WATCH}"]),
        ({"files": {EARLYOOM_SETTINGS: "edited"}}, [f"set up {EARLYOOM}", f"set up {WATCH}"]),
        ({"has_user": False}, [USER]),
    ],
)
def test_what_has_drifted_is_set_up_again(folder, drift, lines):
    node = folder.write(PAIR).nodes()["a"]
    assert lines_of(plan(node, replace(converged(node), **drift))) == lines


def test_a_host_that_serves_nothing_gets_nothing(folder):
    assert plan(folder.host("").nodes()["a"], BARE).steps == []


def test_the_watch_goes_with_the_last_group_and_earlyooms_settings_stay(folder):
    before = converged(folder.write(PAIR).nodes()["a"])
    (step,) = plan(folder.host("").nodes()["a"], before).steps
    assert set(step.request.obsolete) == before.files.keys() - {EARLYOOM_SETTINGS}
