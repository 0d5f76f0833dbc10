"""Whether the services' worst cases fit a host: all that boot, and any one that is on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from textwrap import indent

from sparkform.agent.system import format_size
from sparkform.engines.claim import Claim
from sparkform.fleet.node import Member, Node
from sparkform.spec.system import SYSCTLS_THAT_TAKE

# No service can have this name.
GATEWAY = "the gateway"
_BAR_WIDTH = 60
_MARKS = "#=+*%o"


@dataclass(frozen=True)
class Budget:
    total: int
    reserve: int
    claims: dict[str, Claim]
    # What an engine that takes a share may need beyond it while it loads.
    allowance: int = 0
    # GPU memory of processes that sparkform did not start, and what the kernel keeps back.
    strangers: dict[str, int] = field(default_factory=dict)

    # Of the claims: those that are loaded on demand, and those that are paused.
    on_demand: frozenset[str] = frozenset()
    paused: frozenset[str] = frozenset()
    # Those for which the allowance must be kept free.
    guarded: frozenset[str] = frozenset()

    @property
    def _unpaused(self) -> dict[str, int]:
        return {label: c.total for label, c in self.claims.items() if label not in self.paused}

    @cached_property
    def counted(self) -> dict[str, int]:
        sizes = self._unpaused
        asleep = [label for label in sizes if label in self.on_demand]
        largest = max(asleep, key=sizes.__getitem__, default=None)
        return {k: size for k, size in sizes.items() if k not in self.on_demand or k == largest}

    @property
    def capacity(self) -> int:
        return self.total - self.reserve - sum(self.strangers.values())

    @property
    def spare(self) -> int:
        return self.capacity - sum(self.counted.values())

    @property
    def free(self) -> int:
        """What is spare even while a share loads. Only this can be given to anything else."""
        sizes = self._unpaused
        guarded = self.guarded & sizes.keys()
        if not guarded:
            return self.spare
        if guarded - self.on_demand:
            # It may restart at any time, whichever one on demand is loaded.
            return self.spare - self.allowance
        # The others on demand make way for one that loads.
        largest = max(sizes[label] for label in self.on_demand & sizes.keys())
        peak = max(sizes[label] for label in guarded) + self.allowance
        return self.spare - max(peak - largest, 0)

    @property
    def room_on_demand(self) -> int:
        return self.without(*self.on_demand).free

    def without(self, *labels: str) -> "Budget":
        return replace(self, paused=self.paused.union(labels))

    def room_for(self, label: str) -> int:
        """Give the largest claim that it could have in a budget that fits."""
        alone = self.without(*self.on_demand - {label}) if label in self.on_demand else self
        if (free := self.without(label).free) < 0:
            return free
        return replace(alone, claims=self.claims | {label: Claim()}).free

    @property
    def fits(self) -> bool:
        return self.free >= 0 or not (self.claims or self.strangers.keys() & SYSCTLS_THAT_TAKE)

    @property
    def terms(self) -> dict[str, int]:
        return self.counted | self.strangers | {"the reserve": self.reserve}

    def sum(self) -> str:
        terms = " + ".join(f"{format_size(size)} for {label}" for label, size in self.terms.items())
        needed = format_size(self.total - self.spare)
        return f"{terms} = {needed}, and the host has {format_size(self.total)}"

    def bar(self) -> str:
        scale = _BAR_WIDTH / max(self.total, self.total - self.spare)
        marks = [_MARKS[index % len(_MARKS)] for index in range(len(self.terms) - 1)] + ["-"]
        bar, reached = "", 0
        for mark, size in zip(marks, self.terms.values(), strict=True):
            reached += size
            bar += mark * max(round(reached * scale) - len(bar), size > 0)
        edge = round(self.total * scale)
        legend = "  ".join(f"{mark} {label}" for mark, label in zip(marks, self.terms, strict=True))
        verdict = f"{format_size(abs(self.spare))} {'spare' if self.spare >= 0 else 'too much'}"
        return f"[{bar[:edge]:{edge}}]{bar[edge:]} {verdict}\n {legend}"

    def table(self) -> str:
        from tabulate import tabulate

        parts = [part for part in Claim().parts if any(c.parts[part] for c in self.claims.values())]
        # As a row, since tabulate would pad each heading until the table passes 80 columns.
        rows = [["GiB", *parts, "total"]]
        for label, claim in self.claims.items():
            sizes = *(claim.parts[part] for part in parts), claim.total
            rows.append([label, *(f"{size / 2**30:.1f}" for size in sizes)])
        sides = "left", *["right"] * (len(parts) + 1)
        return tabulate(rows, tablefmt="plain", colalign=sides, disable_numparse=True)

    def __str__(self) -> str:
        return indent(f"{self.bar()}\n{self.table()}" if self.claims else self.bar(), "  ")


def budget_of(
    node: Node,
    measured: int | None = None,
    strangers: dict[str, int] | None = None,
    managed: dict[str, int] | None = None,
    members: Sequence[Member] | None = None,
) -> Budget:
    """Sum the claims of its workloads, with `members` in the place of its own if they are given.

    `managed` has those of the units that only an owner's deploys declare, by their names.
    """
    total, workloads = node.total_memory(measured), node.workloads
    if members is not None:
        workloads = [*members, *(one for one in workloads if not isinstance(one, Member))]
    claims = {one.label: one.claim(total) for one in workloads}
    claims |= {name: Claim(declared=size) for name, size in (managed or {}).items()}
    allowance = max((one.allowance for one in workloads), default=0)
    on_demand = frozenset(one.label for one in workloads if one.is_on_demand)
    reserve, sysctls = node.spec.memory.reserve, node.spec.system.memory_taken(total)
    loading = frozenset(one.label for one in workloads if one.allowance)
    guarded = loading if node.spec.keeps_allowance else frozenset()
    strangers = (strangers or {}) | sysctls
    return Budget(total, reserve, claims, allowance, strangers, on_demand, guarded=guarded)
