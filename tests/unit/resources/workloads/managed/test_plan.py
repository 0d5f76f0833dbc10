from dataclasses import replace

import pytest
from pydantic import ValidationError

from sparkform.resources.workloads.managed.desired import ManagedUnit
from sparkform.resources.workloads.managed.plan import (
    OwnersUnits,
    clashes,
    orphans,
    plan,
    plan_as_recorded,
)
from support.facts import GIB, SPARK, running

KEYS = {"name": "exporter", "command": ["/bin/export"], "memory": "1 GiB", "port": 9100}
UNIT = "sparkform-exporter.service"


def declared(**keys):
    return ManagedUnit.model_validate(KEYS | keys)


def recorded(**keys):
    return declared(**keys).version("deploy.py", {})


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ({}, None),
        (
            {"command": "/bin/export --all"},
            "restart exporter: command /bin/export -> /bin/export --all",
        ),
        ({"env": {"A": "1"}}, "restart exporter: env.A unset -> 1"),
        ({"user": "root"}, "restart exporter: user sparkform -> root"),
        ({"memory": "2 GiB"}, "restart exporter: memory 1.0 GiB -> 2.0 GiB"),
        ({"reads": ["/srv/site"]}, f"repair {UNIT}"),
        ({"health": "/metrics"}, f"repair {UNIT}"),
        ({"timeout": 5}, f"repair {UNIT}"),
    ],
)
def test_a_changed_argument(keys, line):
    found = running(recorded())
    step = plan(declared(**keys), "deploy.py", OwnersUnits.of(found, {}, ()), found, GIB).step("")
    assert (step and [text.split(",")[0] for text in step.lines]) == (line and [line])


@pytest.mark.parametrize(
    ("deploys", "is_declared", "leaving"),
    [
        (["deploy.py"], True, []),
        (["deploy.py"], False, [UNIT]),
        (["deploys/other.py"], False, []),
        (["sparkform.roles.ota"], False, []),
    ],
)
def test_only_its_own_deploy_removes_it(folder, deploys, is_declared, leaving):
    units = OwnersUnits.of(running(recorded()), {UNIT: recorded()} if is_declared else {}, deploys)
    assert units.leaving == leaving
    claims = units.budget(folder.host("").nodes()["a"], SPARK).claims
    assert [claim.total for claim in claims.values()] == ([] if leaving else [GIB])


@pytest.mark.parametrize(
    ("keys", "listeners", "words"),
    [
        ({}, {}, None),
        ({"name": "chat"}, {}, "has the name of a service"),
        ({"port": 30000}, {}, "needs port 30000, as chat does"),
        ({}, {9100: "node (pid 7)"}, "needs port 9100, as node (pid 7) does"),
    ],
)
def test_a_name_or_a_port_that_is_taken(folder, keys, listeners, words):
    units = OwnersUnits({(one := recorded(**keys)).unit: one}, {})
    found = clashes(folder.service().nodes()["a"], units, replace(SPARK, listeners=listeners))
    assert [fault.cause.partition("declares, ")[2] for fault in found] == ([words] if words else [])


def test_drift_shows_against_the_record_alone():
    found = replace(running(recorded()), files={UNIT: recorded(user="root").text})
    drift = plan_as_recorded(OwnersUnits.of(found, {}, ()), found).drift()
    assert drift == {UNIT: "its file was edited"}


@pytest.mark.parametrize(
    "keys",
    [
        {"name": "../x"},
        {"command": []},
        {"command": ["+/bin/export"]},
        {"command": ["bin/export"]},
        {"memory": "0 GiB"},
        {"health": "metrics"},
        {"health": "/metrics", "port": None},
        {"user": "root\nExecStart=/bin/sh"},
        {"env": {"A B": "1"}},
    ],
)
def test_what_cannot_be_a_unit_is_refused(keys):
    with pytest.raises(ValidationError):
        declared(**keys)


def test_an_owners_text_stays_text():
    text = recorded(command=["/bin/echo", "a\nUser=root", "$HOME %h"], env={"A": "1\nUser=x"}).text
    assert [line for line in text.splitlines() if line.startswith("User=")] == ["User=sparkform"]
    assert '"$$HOME %%h"' in text


def test_its_memory_is_a_limit():
    assert {f"MemoryMax={GIB}", "MemorySwapMax=0"} <= {*recorded().text.splitlines()}


def test_a_unit_whose_deploy_was_renamed_is_named_until_the_new_one_has_run(tmp_path):
    (tmp_path / "renamed.py").touch()
    (fault,) = orphans(OwnersUnits.of(found := running(recorded()), {}, ["other.py"]), tmp_path)
    assert fault.cause.startswith("exporter was declared by deploy.py")
    anew = {UNIT: declared().version("renamed.py", {})}
    assert not list(orphans(OwnersUnits.of(found, anew, ["renamed.py"]), tmp_path))
