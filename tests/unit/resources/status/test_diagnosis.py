from dataclasses import replace

import pytest

from sparkform.agent.records import UpdateProgress
from sparkform.resources.services.host.health_request import Reply
from sparkform.resources.status import diagnosis
from sparkform.resources.status.facts import Vitals
from sparkform.resources.updates.facts import Boot
from support.facts import SPARK, running, version

UNIT = "sparkform-chat.service"
VITALS = Vitals([], {"2.0"}, "", [], {7: ("llama-server", 1)}, {UNIT: ""}, {UNIT: {7}}, set())
BOOT = Boot("now", None, False, True, None)
ANSWER = Reply(200, True, "")


@pytest.mark.parametrize(
    ("units", "vitals", "reply", "word"),
    [
        (running(version()), VITALS, ANSWER, "answering"),
        (running(version()), VITALS, Reply(0, False, "timed out"), "busy"),
        (running(version()), VITALS, Reply(500, False, "Compute error"), "mute"),
        (running(version()), replace(VITALS, gpu_processes={}), ANSWER, "slow"),
        (running(version(), SubState="start-post"), VITALS, None, "loading"),
        (running(version(), SubState="auto-restart"), VITALS, None, "failed"),
        (running(version(), ActiveState="inactive"), VITALS, None, "stopped"),
        (running(), VITALS, None, "absent"),
    ],
)
def test_the_state_of_a_service(folder, units, vitals, reply, word):
    (chat,) = folder.service().nodes()["a"].members
    state, fault = diagnosis.of_service(chat, units, vitals, reply)
    assert (state, fault is None) == (word, word in ("answering", "busy"))


@pytest.mark.parametrize(
    ("boot", "vitals", "words"),
    [
        ({}, {}, None),
        ({"wants_reboot": True}, {}, "waiting for a reboot"),
        ({"wants_reboot": True, "bare_kernel": "7.1"}, {}, "7.1, which has no NVIDIA module"),
        ({"update": UpdateProgress(False, "now")}, {}, "has not been seen through"),
        ({}, {"unconfigured": ["libc6"]}, "left libc6 half installed"),
        ({}, {"fwupd_versions": {"1.9", "2.0"}}, "fwupd and its library differ"),
    ],
)
def test_the_marks_of_a_broken_update(folder, boot, vitals, words):
    node = folder.service().nodes()["a"]
    faults = diagnosis.of_system(node, SPARK, replace(BOOT, **boot), replace(VITALS, **vitals))
    assert [words in fault.cause for fault in faults] == ([True] if words else [])


def test_the_cure_for_an_owners_unit_names_its_deploy():
    unit = version(declared_in="deploys/monitoring.py")
    _, fault = diagnosis.of_managed(unit, running(unit, ActiveState="inactive"), None)
    assert fault.fix == "run `pyinfra inventory.py deploys/monitoring.py`"
