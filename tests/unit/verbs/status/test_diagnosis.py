from dataclasses import replace

import pytest

from sparkform.agent.records import UpdateProgress
from sparkform.engines import likely_cause
from sparkform.resources.content.builds.desired import build_of
from sparkform.resources.units.host.starts import Start
from sparkform.resources.workloads.services.host.checkup import Checkup, Condition
from sparkform.verbs.preflight.plan import HostFacts
from sparkform.verbs.status import diagnosis
from sparkform.verbs.status.facts import Vitals
from sparkform.verbs.status.workloads import shown, state_of
from sparkform.verbs.updates.facts import Boot
from support.facts import EMPTY_STORE, NO_BUILDS, SPARK, running, version

UNIT = "sparkform-chat.service"
VITALS = Vitals([], {"2.0"}, "", [], {7: ("llama-server", 1)}, {UNIT: ""}, {}, {UNIT: {7}}, set())
BOOT = Boot("now", None, False, True, None)
ANSWER = Condition("answering")


def state_with(workload, units, vitals, reply):
    replies = {Checkup: reply}
    return state_of(workload, units, vitals, {}, lambda query: replies[type(query)])


@pytest.mark.parametrize(
    ("units", "vitals", "reply", "word"),
    [
        (running(version()), VITALS, ANSWER, "answering"),
        (running(version()), VITALS, Condition("busy"), "busy"),
        (running(version()), VITALS, Condition("hung", "it computes nothing"), "hung"),
        (replace(running(version()), hung={UNIT}), VITALS, Condition("busy"), "hung"),
        (running(version()), VITALS, Condition("senseless", "noise"), "senseless"),
        (running(version()), VITALS, Condition("mute", "HTTP 500"), "mute"),
        (running(version()), replace(VITALS, gpu_processes={}), ANSWER, "slow"),
        (running(version()), replace(VITALS, gpu_processes=None), ANSWER, "answering"),
        (running(version(), SubState="start-post"), VITALS, None, "loading"),
        (running(version(), SubState="auto-restart"), VITALS, None, "failed"),
        (running(version(), ActiveState="inactive"), VITALS, None, "stopped"),
        (running(), VITALS, None, "absent"),
    ],
)
def test_the_state_of_a_service(folder, units, vitals, reply, word):
    (chat,) = folder.service().nodes()["a"].members
    state, fault, *_ = state_with(chat, units, vitals, reply)
    assert (state, fault is None) == (word, word in ("answering", "busy"))


@pytest.mark.parametrize(
    ("boot", "vitals", "words"),
    [
        ({}, {}, None),
        ({"wants_reboot": True}, {}, "waiting for a reboot"),
        ({"wants_reboot": True, "bare_kernel": "7.1"}, {}, "7.1, which has no NVIDIA module"),
        ({"update": UpdateProgress(False, "now")}, {}, "not finished"),
        ({}, {"unconfigured": ["libc6"]}, "left libc6 half installed"),
        ({}, {"fwupd_versions": {"1.9", "2.0"}}, "fwupd and its library differ"),
    ],
)
def test_the_marks_of_a_broken_update(folder, boot, vitals, words):
    node = folder.service().nodes()["a"]
    faults = diagnosis.of_system(node, SPARK, replace(BOOT, **boot), replace(VITALS, **vitals))
    assert [words in fault.cause for fault in faults] == ([True] if words else [])


def test_the_cure_for_an_owners_unit_names_its_deploy(folder):
    unit = version(declared_in="deploys/monitoring.py")
    units = running(unit, ActiveState="inactive")
    (recorded,) = shown(folder.host("").nodes()["a"], units)
    fault = state_with(recorded, units, VITALS, None).fault
    assert fault.fix == "run `pyinfra inventory.py deploys/monitoring.py`"


PROBED = "srv  operator(): unauthorized: Invalid API Key\n"
EXITED = "sparkform-chat.service: Main process exited, code=exited, status=1/FAILURE"
KILLED = "sparkform-chat.service: Main process exited, code=killed, status=9/KILL"


@pytest.mark.parametrize(
    ("log", "start", "cause", "cure"),
    [
        (
            PROBED + KILLED,
            Start(stage="ready"),
            "status=9/KILL); its next try is within 30 s",
            "read",
        ),
        (PROBED + EXITED, Start(stage="ready"), "status=1/FAILURE", "read"),
        (f"failed to allocate\n{KILLED}", Start(stage="ready"), "KILL", "read"),
        (f"failed to allocate\n{EXITED}", Start(stage="ready"), "FAILURE", "memory ran out"),
        (EXITED, Start(stage="loading", failed_loads=6), "within 17 min", "read"),
        ("", Start(stage="port", cause="nc (pid 5) holds port 1"), "nc (pid 5) holds", "read"),
    ],
)
def test_a_dead_service_shows_its_real_cause_and_its_next_try(folder, log, start, cause, cure):
    (chat,) = folder.service().nodes()["a"].members
    units = replace(running(version(), SubState="auto-restart"), starts={UNIT: start})
    fault = state_with(chat, units, replace(VITALS, logs={UNIT: log}), None).fault
    assert cause in fault.cause and fault.fix.startswith(cure)


def test_no_engines_refusal_of_a_key_is_taken_for_a_registrys():
    assert likely_cause(PROBED) is None
    assert "login" in likely_cause("Error response from daemon: Head: unauthorized: no access")


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_build_is_called_damaged_only_if_it_is(folder, is_damaged):
    node = folder.service().nodes()["a"]
    damaged = {build_of(node.members[0], SPARK.profile).id} if is_damaged else set()
    found = HostFacts(SPARK, replace(NO_BUILDS, damaged=damaged), EMPTY_STORE, running(), None)
    *_, fault = diagnosis.of_files(node, found)
    assert fault.cause.endswith("is damaged" if is_damaged else "is not on this host yet")


@pytest.mark.parametrize(
    ("vitals", "words"),
    [
        ({}, "drop_caches"),
        ({"gpu_processes": None, "gpu_hang": "nvidia-smi timed out"}, "timed out"),
    ],
)
def test_memory_is_laid_to_the_driver_only_if_its_processes_are_known(folder, vitals, words):
    (fault,) = diagnosis.of_memory(folder.service().nodes()["a"], SPARK, replace(VITALS, **vitals))
    assert words in str(fault)
