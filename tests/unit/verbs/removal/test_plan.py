import pytest

from sparkform.agent.system import Failure
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.units.records import Record
from sparkform.verbs.removal.facts import DiskUsage, Item
from sparkform.verbs.removal.host import destroy
from sparkform.verbs.removal.plan import plan_destroy, plan_prune
from support.facts import lines_of, version
from support.fleets import stock_version

MODEL, BUILD = "/store/models/old", "/opt/sparkform/builds/old"
USER = version(uses=[MODEL])


def usage(*items, record=None, jobs=()):
    records = {USER.unit: record} if record else {}
    return DiskUsage(records, {path: Item(path) for path in items}, bool(items), list(jobs))


@pytest.mark.parametrize(
    ("record", "previous", "deleted"),
    [
        (None, False, [MODEL, BUILD]),
        (Record(USER), True, [BUILD]),
        (Record(USER, parked=True), True, [BUILD]),
        (Record(version(), trial=USER), True, [BUILD]),
        (Record(version(), previous=USER), False, [BUILD]),
        (Record(version(), previous=USER), True, [MODEL, BUILD]),
    ],
)
def test_prune_spares_what_is_declared_or_in_use(folder, record, previous, deleted):
    node = folder.service().nodes()["a"]
    found = usage(MODEL, BUILD, *stock_version(node.members[0]).uses, record=record)
    (step,) = plan_prune(node, STOCK_SPARK, found, previous).steps
    assert step.request.paths == deleted


@pytest.mark.parametrize(
    ("items", "models", "deleted"),
    [((), True, []), ((MODEL, BUILD), False, [BUILD]), ((MODEL, BUILD), True, [MODEL, BUILD])],
)
def test_destroy_deletes_models_only_when_asked(items, models, deleted):
    made = plan_destroy(usage(*items), models)
    assert [line.split()[-1] for line in lines_of(made) if line.startswith("delete")] == deleted
    assert bool(made.steps) == bool(items)


@pytest.mark.parametrize("job", ["update", "packages"])
def test_destroy_never_ends_dpkg_midway(systemd, monkeypatch, job):
    assert plan_destroy(usage(BUILD, jobs=[job, "build-1"]), False).wait_for == [job]
    systemd.steps.clear()
    monkeypatch.setattr(destroy, "is_running", lambda name: name == job)
    with pytest.raises(Failure, match="is installing packages"):
        destroy.StopEverything([]).run()
    assert systemd.steps == []
