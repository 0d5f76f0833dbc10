"""pyinfra facts about a host of the fleet. Each is one command, and writes nothing to the host."""

import shlex
from typing import TypedDict, TypeVar

from pyinfra.api import FactBase, Host, State
from pyinfra.api.exceptions import FactProcessError

from sparkform.agent import bundle
from sparkform.agent.protocol import Outcome, result_of
from sparkform.agent.serve import Inspect
from sparkform.resources.machine.platform.facts import PlatformFacts, ReadPlatform
from sparkform.resources.units.facts import ReadUnits, UnitFacts
from sparkform.resources.units.plan import query as units_query
from sparkform.resources.workloads.managed.plan import OwnersUnits
from sparkform.runtime.pyinfra_internals import CommandWithInput
from sparkform.runtime.remote import explained
from sparkform.runtime.run import node_of

__all__ = ["Budget", "Platform", "Units"]
T = TypeVar("T")


class PlatformValue(TypedDict):
    is_spark: bool
    machine: str
    memory: int
    gpu: str | None
    versions: dict[str, str]


class UnitValue(TypedDict):
    name: str
    state: str
    is_serving: bool
    port: int
    claim: int


class BudgetValue(TypedDict):
    total: int
    reserve: int
    claims: dict[str, int]
    others: dict[str, int]
    free: int


class _Fact(FactBase[T]):
    def check_preconditions(self, state: State, host: Host) -> str | None:
        if not (node := node_of(host)):
            return "it is not a host of a sparkform fleet"
        self.node = node
        self.query = Inspect([ReadPlatform(node.spec.uses_gpu), units_query(node, is_root=False)])
        return None

    def command(self) -> CommandWithInput:
        argv, stdin = bundle.invocation(self.query)
        return CommandWithInput(shlex.join(argv), stdin)

    def process(self, output: list[str]) -> T:
        reply = bundle.read_reply("\n".join(["", *output]))
        platform, units = map(_sound, result_of(Inspect.run, _sound(reply)))
        return self.value(result_of(ReadPlatform.run, platform), result_of(ReadUnits.run, units))

    def value(self, platform: PlatformFacts, units: UnitFacts) -> T:
        raise NotImplementedError


class Platform(_Fact[PlatformValue]):
    """The hardware, and the versions of DGX OS, the kernel, the driver and CUDA."""

    def value(self, platform: PlatformFacts, units: UnitFacts) -> PlatformValue:
        profile = platform.profile
        return PlatformValue(
            is_spark=platform.identity.is_spark,
            machine=profile.machine,
            memory=profile.memory,
            gpu=profile.gpu.name if profile.gpu else None,
            versions=platform.versions,
        )


class Units(_Fact[dict[str, UnitValue]]):
    """Each unit that sparkform runs on the host, by its name in systemd."""

    def value(self, platform: PlatformFacts, units: UnitFacts) -> dict[str, UnitValue]:
        return {
            unit: UnitValue(
                name=version.service,
                state=units.state(unit)["ActiveState"],
                is_serving=units.running_revision(unit) is not None and not record.doubt,
                port=version.port,
                claim=version.claim,
            )
            for unit, record in units.records.items()
            if (version := record.latest)
        }


class Budget(_Fact[BudgetValue]):
    """The memory budget of the fleet's files, with what else the host holds."""

    def value(self, platform: PlatformFacts, units: UnitFacts) -> BudgetValue:
        budget = OwnersUnits.of(units, {}, ()).budget(self.node, platform)
        return BudgetValue(
            total=budget.total,
            reserve=budget.reserve,
            claims=budget.counted,
            others=budget.strangers,
            free=budget.free,
        )


def _sound(outcome: Outcome) -> Outcome:
    if outcome.error is not None:
        raise FactProcessError(explained(outcome))
    return outcome
