"""What a host would report, for the tables of each resource's plan."""

from dataclasses import replace

from sparkform.agent.conversion.state import kind_shown_by
from sparkform.agent.paths import COMMAND
from sparkform.agent.unit_text import Parts, revision
from sparkform.resources.content.artifacts.facts import Disk
from sparkform.resources.content.builds.facts import BuildFacts
from sparkform.resources.content.models.facts import ModelFacts
from sparkform.resources.machine.platform.desired import STOCK_SPARK
from sparkform.resources.machine.platform.facts import Identity, PlatformFacts
from sparkform.resources.units.desired import unit_text
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.host.starts import Start
from sparkform.resources.units.records import Record, Version

GIB = 2**30
ROOMY = Disk(1, 900 * GIB)
NO_BUILDS = BuildFacts({}, ROOMY)
EMPTY_STORE = ModelFacts({}, {}, {}, ROOMY, [])
SPARK = PlatformFacts(
    hostname="a",
    identity=Identity(True, "NVIDIA_DGX_Spark", "7.5.0"),
    profile=STOCK_SPARK,
    versions={"kernel": "6.17.0", "driver": "580.142"},
    last_healthy={},
    meminfo={"MemTotal": STOCK_SPARK.memory, "MemAvailable": 100 * GIB},
    gpu_report="NVIDIA GB10, 12.1, 580.142",
    lacks=[],
    strangers={},
    listeners={},
    jobs=[],
)
_ACTIVE = {
    "ActiveState": "active",
    "SubState": "running",
    "InvocationID": "1",
    "UnitFileState": "enabled",
    "NeedDaemonReload": "no",
    "DropInPaths": "",
}


def version(name="chat", program="/old", claim=60, port=1, **fields):
    unit, probe = f"sparkform-{name}.service", [*COMMAND, "ready", "--port", port]
    text = unit_text(unit, name, claim, name, Parts([program], probe, []))
    kind = kind_shown_by({"unit": unit, **fields})
    return replace(Version(unit, text, name, claim, port, name), **kind | fields)


def running(*versions, **state):
    """A host on which these answered, and still run unless `state` says otherwise."""
    return UnitFacts(
        records={one.unit: Record(one) for one in versions},
        files={one.unit: one.text for one in versions},
        trials=set(),
        states={one.unit: _ACTIVE | state for one in versions},
        starts={one.unit: Start("1", revision(one.text), one.rank, "ready") for one in versions},
        secrets={},
        stale=set(),
        hung=set(),
        lacks={},
        now=0,
        pauses=[],
        failed_to_wake=set(),
    )


def lines_of(plan):
    return [line for step in plan.steps for line in step.lines]
