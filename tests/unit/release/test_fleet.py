"""A fleet folder that the release locked means the same to this code."""

import json
import re
from dataclasses import replace

import pytest
import yaml

from sparkform.agent.unit_text import visible_lines
from sparkform.resources.units.plan import UnitPlan
from support.facts import running
from support.fleets import FleetFolder, stock_version
from support.release import lost, stored

# The hosts whose services are restarted, and for what.
FIXED = {
    **dict.fromkeys(("gpu", "cpu", "rpc-head"), "a fix: no request fails because others fill"),
    "vllm": "a fix: its key guards every route, a fix: it starts with no network",
    "vllm-head": "a fix: its key guards every route, a fix: its ranks admit only their group",
    "vllm-worker": "a fix: its ranks admit only their group",
}


def hosts_in(sparkform, verb):
    status, output, errors = sparkform(verb, "--json", "--locked")
    assert (status, errors) == (0, "")
    return json.loads(output)["hosts"]


def test_every_unit_shows_its_program_the_same(released_fleet, sparkform):
    """What its program can see must stay, or the first run after an upgrade restarts it."""
    now = hosts_in(sparkform, "render")
    for host, files in stored("render.json")["hosts"].items():
        for path, lines in files.items():
            is_same = visible_lines(now[host][path]) == visible_lines("\n".join(lines))
            is_fixed = "--cgroup-parent" if host.startswith("vllm") else "--ctx-size"
            assert is_same != (is_fixed in now[host][path]), path


@pytest.mark.parametrize("host", FIXED)
def test_a_restart_for_a_fix_is_named(released_fleet, host):
    member, *_ = FleetFolder(released_fleet).nodes()[host].members
    now = stock_version(member)
    lines = stored("render.json")["hosts"][host][f"/etc/systemd/system/{now.unit}"]
    released = replace(now, text="\n".join(lines), settings={}, worded_by=0)
    (made := UnitPlan(running(released), 0)).want(now, member.label)
    assert made.start[now.unit].startswith(FIXED[host])


def test_check_reports_every_field_with_the_same_value(released_fleet, sparkform):
    released = json.dumps(stored("check.json")["hosts"]).replace(
        "vLLM's key guards /v1, but other routes, such as /metrics, stay open",
        "its key guards every route but /health and /metrics",
    )
    released = released.replace(
        "a model of its cannot be measured, so the claim rests on",
        "sparkform cannot read the size of one of its models, so it trusts",
    )
    before = json.loads(released)
    # A host with no GPU is no longer told that it may freeze.
    before["cpu"]["notes"] = [note for note in before["cpu"]["notes"] if "freeze" not in note]
    now = hosts_in(sparkform, "check")
    # The note on tools is new.
    for host in now.values():
        host["notes"] = [note for note in host["notes"] if "send tools" not in note]
    # llama.cpp now takes what is spare.
    sized = re.compile(r"/(gpu|cpu|rpc-\w+)/memory/(spare|services/(chat|embed|big[^/]*)/\w+) was")
    changed = list(lost(before, now))
    assert [one for one in changed if "/weights" in one or not sized.match(one)] == []


def test_lock_only_adds_sizes(released_fleet, sparkform):
    moved = json.loads(sparkform("lock", "--json")[1])
    assert all(key.endswith("'s sizes") and not pin["old"] for key, pin in moved.items())
    assert moved["cpu/embed's sizes"]["new"] == "4 x 512"
    assert sparkform("lock", "--json") == (0, "{}\n", "")


def test_the_lock_is_read_whole(released_fleet, sparkform):
    """An unused pin forces a rewrite, which would lose whatever was not read."""
    lock = released_fleet / "inventories/default.lock"
    released = yaml.safe_load(lock.read_text())
    unused = f"  unused: {{commit: {'c' * 40}}}\n"
    lock.write_text(lock.read_text().replace("\nllama_cpp:\n", f"\nllama_cpp:\n{unused}"))
    assert "unused" in lock.read_text()
    assert sparkform("lock")[0] == 0
    rewritten = yaml.safe_load(lock.read_text())
    assert "unused" not in rewritten["llama_cpp"]
    assert rewritten["format"] >= released.pop("format")
    assert list(lost(released, rewritten)) == []
