"""The host checks each request, and the controller each reply."""

import io
import json
import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pytest

from sparkform.agent import bundle, paths, serve
from sparkform.agent.bytecode import source_digest, with_bytecode
from sparkform.agent.deploy_lock import Holder, HoldHost
from sparkform.agent.jobs import WaitForJobs
from sparkform.agent.programs import PROGRAMS
from sparkform.agent.protocol import VERSION, Data, Malformed, Outcome, decode, encode, result_of
from sparkform.agent.serve import Envelope, Inspect, InstallAgent
from sparkform.resources.content.models.facts import ReadStore
from sparkform.resources.machine.links.facts import ReadWiring
from sparkform.resources.machine.platform.facts import ReadProfile
from sparkform.resources.units.host.decisions import Orders
from sparkform.resources.units.host.switch import Switch
from sparkform.resources.workloads.services.host.smoke import ServiceSmokeTest
from support.facts import EMPTY_STORE, SPARK, running, version
from support.host_paths import agent_modules

EXAM = ServiceSmokeTest("chat", "chat", [("2+2?", "4")], 64)

HOLDER = Holder("run", "me", os.getpid())
WAIT = encode(WaitForJobs(["a"], 1))


@pytest.fixture
def answer(root, monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def exchange(request, holder=HOLDER, version=VERSION):
        message = encode(Envelope(version, request, holder))
        monkeypatch.setattr(sys, "stdin", io.StringIO(json.dumps(message)))
        serve.main([])
        return bundle.read_reply(capsys.readouterr().out)

    return exchange


@pytest.mark.parametrize(
    "value",
    [
        SPARK,
        EMPTY_STORE,
        running(version()),
        Switch("s", "s", "run", Orders(1, [version()], smoke_tests={"u": EXAM})),
    ],
)
def test_a_value_arrives_as_it_was_sent(value):
    assert decode(type(value), json.loads(json.dumps(encode(value)))) == value


def test_every_field_and_reply_has_a_type_that_the_host_can_check():
    found = (value for module in agent_modules() for value in vars(module).values())
    kinds = {kind for kind in found if isinstance(kind, type) and Data in kind.__mro__[1:]}
    hints = [field.type for kind in kinds for field in fields(kind)]
    hints += [kind.run.__annotations__["return"] for kind in kinds if hasattr(kind, "run")]
    assert len(kinds) > 80
    # A name in quotes stays a string, which no value can be checked against.
    assert [
        hint for hint in hints if any(isinstance(h, str) for h in (hint, *get_args(hint)))
    ] == []


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (WAIT | {"names": "hunter2"}, "WaitForJobs.names is not list"),
        (WAIT | {"names": [1]}, "WaitForJobs.names[] is not str"),
        (WAIT | {"seconds": True}, "WaitForJobs.seconds is not float"),
        (WAIT | {"name": "hunter2"}, "WaitForJobs has no field name"),
        ({"type": WAIT["type"]}, "WaitForJobs is incomplete"),
        (WAIT | {"type": "sparkform.agent.jobs:Gone"}, "has no Request named"),
        (WAIT | {"type": "sparkform.agent.jobs:Progress"}, "has no Request named"),
        (WAIT | {"type": "subprocess:Popen"}, "has no Request named"),
    ],
)
def test_a_malformed_request_is_refused_by_its_field(answer, request_, words):
    error = answer(request_).error
    assert words in error and "hunter2" not in error


def test_a_malformed_reply_is_refused():
    with pytest.raises(Malformed, match="the reply is not Profile"):
        result_of(ReadProfile(False).run, Outcome([]))


def test_a_request_of_another_version_is_refused(answer):
    assert f"the request has {VERSION + 1}" in answer(HoldHost(), version=VERSION + 1).error


def test_a_change_needs_the_deploy_lock(answer):
    assert answer(HoldHost(), holder=None).error == "HoldHost needs the deploy lock"
    assert answer(HoldHost()).error is None


@pytest.mark.parametrize(
    ("installed", "is_replaced"),
    [
        pytest.param(b"PK with no comment", True, id="the first release's"),
        (b"PK sparkform agent %d" % VERSION, True),
        (b"PK sparkform agent %d" % (VERSION + 1), False),
    ],
)
def test_a_newer_agent_is_never_replaced(answer, installed, is_replaced):
    paths.HOME.mkdir(parents=True)
    paths.AGENT.write_bytes(installed)
    outcome = answer(InstallAgent(bundle.agent_zip().decode("latin-1")))
    now = paths.AGENT.read_bytes()
    assert (source_digest(now) == source_digest(bundle.agent_zip())) == is_replaced
    assert serve.version_of(now) == VERSION if is_replaced else now == installed
    assert ("upgrade sparkform" in (outcome.error or "")) != is_replaced


def test_bytecode_is_used_and_its_damage_is_seen(tmp_path):
    (agent := tmp_path / "onhost.pyz").write_bytes(whole := with_bytecode(bundle.agent_zip()))
    program = f"import sys; sys.path.insert(0, {str(agent)!r}); import sparkform.agent.serve as m"
    loaded = subprocess.check_output([sys.executable, "-IS", "-c", f"{program}; print(m.__file__)"])
    assert loaded.strip().endswith(b".pyc")
    assert b"--claim" in subprocess.check_output([sys.executable, "-IS", agent, "gate", "--help"])
    at = len(whole) * 3 // 4
    assert source_digest(whole) and not source_digest(whole[:at] + b"x" * 200 + whole[at + 200 :])


def test_a_crash_is_reported_with_its_cause_and_spoils_no_other_answer(
    answer, monkeypatch, tmp_path
):
    monkeypatch.setattr(ReadWiring, "run", lambda self: {}["ifname"])
    both = Inspect([ReadWiring(False), ReadStore(str(tmp_path), [], [])])
    crash, store = result_of(both.run, answer(both, holder=None))
    assert crash.crashed and "KeyError: 'ifname'" in crash.error and "Traceback" in crash.log
    assert store.result["sizes"] == {}


def test_an_agent_that_dies_is_a_crash_and_not_a_lost_connection():
    outcome = bundle.read_reply("Segmentation fault\nexit status 139")
    assert outcome.crashed and "Segmentation fault" in outcome.log


def test_a_query_carries_its_agent_and_writes_nothing(tmp_path):
    argv, stdin = bundle.invocation(query := ReadProfile(gpu=False))
    output = subprocess.check_output(
        [sys.executable, *argv[1:]], input=stdin, text=True, cwd=tmp_path
    )
    assert result_of(query.run, bundle.read_reply(f"a banner{output}")) == query.run()
    assert list(tmp_path.iterdir()) == []


def test_every_program_runs_from_the_zip_with_no_packages(tmp_path):
    (agent := Path(tmp_path, "onhost.pyz")).write_bytes(bundle.agent_zip())
    imports = "".join(f"import {name};" for name in bundle.sources())
    program = f"import sys; sys.path.insert(0, {str(agent)!r}); {imports}"
    subprocess.run([sys.executable, "-IS", "-c", program], check=True)
    assert {f"sparkform.{module}" for module in PROGRAMS.values()} <= bundle.sources().keys()
    assert b"--claim" in subprocess.check_output([sys.executable, "-IS", agent, "gate", "--help"])
