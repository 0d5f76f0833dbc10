"""A kind of workload that the product has never heard of, added by this file alone."""

from argparse import Namespace
from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from sparkform.agent.paths import COMMAND
from sparkform.agent.records import Pause
from sparkform.agent.unit_text import Parts
from sparkform.cli import logs
from sparkform.cli.select_service import workload_named
from sparkform.fleet.budget import budget_of
from sparkform.fleet.node import Node
from sparkform.fleet.workload import KINDS, Workload
from sparkform.resources.content.models.desired import files_of, store_of
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.workloads.kind import Kind, Locality, WorkloadFacts, new_version
from sparkform.resources.workloads.managed.plan import OwnersUnits
from sparkform.resources.workloads.plan import plan
from sparkform.verbs.pauses.plan import plan_restart, plan_stops
from sparkform.verbs.removal.facts import DiskUsage, Item
from sparkform.verbs.removal.plan import plan_prune
from sparkform.verbs.status.workloads import row_of, shown, state_of
from support.facts import GIB, lines_of, running

UNIT = "sparkform-tick.service"


@dataclass(frozen=True)
class Clock(Workload):
    kind = "clock"
    node: Node
    name: str

    @property
    def spec(self):
        files = {"chime": self.node.fleet.inventory}
        return SimpleNamespace(memory=3 * GIB, port=37, health="/time", local_files=files)


class Clocks(Kind[Clock]):
    def declared(self, node):
        return [Clock(node, "tick")]

    def version(self, workload, locality):
        probe = [*COMMAND, "ready", workload.unit, "--port", workload.port, "--timeout", 9]
        return new_version(workload, workload.spec.memory, "3", Parts(["/bin/clock"], probe, []))


KIND = Clocks()


@pytest.fixture
def node(folder, monkeypatch):
    monkeypatch.setitem(KINDS, "clock", __name__)
    return folder.host("address: spark.example").nodes()["a"]


@pytest.fixture
def up(node):
    return running(KIND.version(node.workloads[0], Locality(STOCK_SPARK)))


def planned(node, units):
    found = WorkloadFacts(**vars(units), profile=STOCK_SPARK, builds={}, fingerprints={})
    step = plan(node, found, OwnersUnits.of(found, {}, ()), read=None).step("run")
    return step.lines if step else []


def test_the_budget_counts_it(node):
    assert budget_of(node).counted == {"tick": 3 * GIB}


def test_a_plan_starts_it_keeps_it_and_removes_it(node, up, monkeypatch):
    assert planned(node, running()) == ["start tick: it is new"]
    assert planned(node, up) == []
    monkeypatch.setattr(KIND, "declared", lambda node: [])
    assert planned(node.peer("a"), up) == [f"remove {UNIT}"]


@pytest.mark.parametrize(
    ("lack", "pauses", "word"),
    [(None, [], "answering"), ("answered", [], "mute"), (None, [Pause(None, "tick")], "paused")],
)
def test_status_shows_it(node, up, lack, pauses, word):
    (tick,) = shown(node, up)
    vitals = SimpleNamespace(logs={UNIT: ""}, gpu_processes=None)
    state = state_of(tick, replace(up, pauses=pauses), vitals, {}, lambda probe: lack)
    row = row_of(tick, state, "spark.example", {}, up, {})
    assert (row.name, row.state, row.url) == ("tick", word, "http://127.0.0.1:37")


def test_logs_and_tunnel_find_it(node, monkeypatch):
    def journal(shell, units):
        asked.extend(units)
        raise OSError("there is no host here")

    asked = []
    options = Namespace(inventory=node.fleet.inventory, limit=None, service="tick", lines=1)
    monkeypatch.setattr(logs, "Shell", lambda name, host: nullcontext())
    monkeypatch.setattr(logs, "Journal", journal)
    logs.logs(Namespace(**vars(options), follow=False, since=None))
    assert asked == [UNIT] and workload_named("a/tick", options).front.port == 37


def test_pause_stops_it_and_restart_restarts_it(node, up):
    paused = [Pause(None, "tick")]
    assert plan_stops(up, paused, are_workers=False).switch_off == [UNIT]
    assert planned(node, replace(up, pauses=paused)) == ["stop tick: it is paused"]
    assert list(plan_restart("tick", "a", up, 100 * GIB).start) == [UNIT]


def test_prune_spares_its_files_for_as_long_as_it_is_declared(node, monkeypatch):
    stored = files_of(node.workloads[0]).folder(store_of(node, STOCK_SPARK))
    found = DiskUsage({}, {str(stored): Item("its files")}, True, [])
    assert lines_of(plan_prune(node, STOCK_SPARK, found, False)) == []
    monkeypatch.setattr(KIND, "declared", lambda node: [])
    (line,) = lines_of(plan_prune(node.peer("a"), STOCK_SPARK, found, False))
    assert str(stored) in line
