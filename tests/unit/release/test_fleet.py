"""A fleet folder that the release locked means the same to this code."""

import json

import yaml

from sparkform.agent.unit_text import visible_lines
from support.release import lost, stored


def hosts_in(sparkform, verb):
    status, output, errors = sparkform(verb, "--json", "--locked")
    assert (status, errors) == (0, "")
    return json.loads(output)["hosts"]


def test_every_unit_shows_its_program_the_same(released_fleet, sparkform):
    """What its program can see must stay, or the first run after an upgrade restarts it."""
    now = hosts_in(sparkform, "render")
    for host, files in stored("render.json")["hosts"].items():
        for path, lines in files.items():
            assert visible_lines(now[host][path]) == visible_lines("\n".join(lines)), path


def test_check_reports_every_field_with_the_same_value(released_fleet, sparkform):
    assert list(lost(stored("check.json")["hosts"], hosts_in(sparkform, "check"))) == []


def test_lock_leaves_the_lock_alone(released_fleet, sparkform):
    lock = released_fleet / "inventories/default.lock"
    before = lock.read_bytes()
    assert sparkform("lock", "--json") == (0, "{}\n", "")
    assert lock.read_bytes() == before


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
