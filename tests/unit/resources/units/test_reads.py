"""A unit whose owner has changed a file that it read is not taken to be up to date."""

from dataclasses import replace

import pytest

from sparkform.agent.unit_text import revision
from sparkform.resources.units.host import starts
from sparkform.resources.units.records import Record
from sparkform.resources.workloads.managed.desired import ManagedUnit
from support.fleets import stock_version


@pytest.fixture
def start(root, monkeypatch):
    """Starts a version, and gives a function that tells why it is outdated, if it is."""

    def started(version):
        record, own = Record(version), revision(version.text)
        monkeypatch.setattr(starts, "record_of", lambda unit: record)
        starts.write_start(version.unit, starts.Start("1", own))
        for stage in ("loading", "ready"):
            starts.note_stage(version.unit, stage)
        return lambda: starts.examined_start(version.unit, record).revision.removeprefix(own)

    return started


def test_a_model_that_is_used_where_it_lies(folder, tmp_path, start):
    (model := tmp_path / "tuned.gguf").write_text("one")
    node = folder.service("memory: 4 GiB", model=f"{{path: {model}}}").nodes()["a"]
    outdated = start(stock_version(node.members[0]))
    assert not outdated()
    model.rename(away := tmp_path / "away")
    assert not outdated()
    away.write_text("another")
    away.rename(model)
    assert outdated() == f"outdated: {model} has changed since it started"


@pytest.mark.parametrize(
    ("keys", "changed", "is_outdated"),
    [
        ({"command": "{}/run"}, "run", True),
        ({"command": "/bin/sh {}/main.sh"}, "main.sh", True),
        ({"command": "/bin/serve --config={}/site.yaml"}, "site.yaml", True),
        ({"command": "/bin/serve --database {}/state.db"}, "state.db", False),
        ({"command": "/bin/serve", "reads": "{}"}, "page.html", True),
        ({"command": "/bin/serve", "reads": "{}"}, ".page.swp", False),
    ],
)
def test_a_managed_units_files(tmp_path, start, keys, changed, is_outdated):
    (site := tmp_path / "site").mkdir()
    (site / changed).write_text("one")
    (site / changed).chmod(0o666)
    given = {"name": "mine", "memory": "1 GiB", "user": "root"}
    unit = ManagedUnit.model_validate(given | {"command": keys["command"].format(site)})
    reads = [str(site)] if "reads" in keys else []
    outdated = start(replace(unit.version("deploy.py", {}), reads=reads))
    assert not outdated()
    (site / changed).write_text("another")
    assert bool(outdated()) == is_outdated
