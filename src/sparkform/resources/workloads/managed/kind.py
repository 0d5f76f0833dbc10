"""An owner's units, as a kind of workload. Outside their deploy, only a host knows of them."""

from dataclasses import dataclass

from sparkform.fleet.node import Node
from sparkform.fleet.workload import Workload
from sparkform.resources.units.facts import UnitFacts
from sparkform.resources.units.records import Version, latest_versions
from sparkform.resources.workloads.kind import Kind
from sparkform.resources.workloads.states import APPLY


@dataclass(frozen=True)
class RecordedUnit(Workload):
    kind = "managed"
    node: Node
    name: str
    version: Version

    @property
    def spec(self) -> Version:
        return self.version


class Managed(Kind[RecordedUnit]):
    has_own_switch = True

    def recorded(self, node: Node, found: UnitFacts) -> list[RecordedUnit]:
        versions = (one for one in latest_versions(found.records) if one.declared_in)
        return [RecordedUnit(node, one.service, one) for one in versions]

    def cure(self, workload: RecordedUnit) -> str:
        return redeploy(workload.version)


def redeploy(version: Version) -> str:
    deploy = version.declared_in
    return APPLY if deploy == "deploy.py" else f"run `pyinfra inventory.py {deploy}`"


KIND = Managed()
