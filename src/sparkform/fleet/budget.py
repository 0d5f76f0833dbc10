"""Whether every service's worst case fits a host at once."""

from dataclasses import dataclass, field
from textwrap import indent

from sparkform.agent.system import format_size
from sparkform.engines.claim import Claim
from sparkform.fleet.node import Node

_BAR_WIDTH = 60
_MARKS = "#=+*%o"


@dataclass(frozen=True)
class Budget:
    total: int
    reserve: int
    claims: dict[str, Claim]
    # What an engine that takes a share may need beyond it while it loads.
    allowance: int = 0
    # GPU memory of processes that sparkform did not start, and what the kernel keeps from the GPU.
    strangers: dict[str, int] = field(default_factory=dict)

    @property
    def capacity(self) -> int:
        return self.total - self.reserve - sum(self.strangers.values())

    @property
    def spare(self) -> int:
        return self.capacity - sum(claim.total for claim in self.claims.values())

    @property
    def fits(self) -> bool:
        return self.spare >= 0 or not self.claims

    @property
    def terms(self) -> dict[str, int]:
        claims = {label: claim.total for label, claim in self.claims.items()}
        return claims | self.strangers | {"the reserve": self.reserve}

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
        rows = [
            [label, *(claim.parts[part] / 2**30 for part in parts), claim.total / 2**30]
            for label, claim in self.claims.items()
        ]
        return tabulate(
            rows, ["GiB", *parts, "total"], floatfmt=".1f", tablefmt="plain", disable_numparse=[0]
        )

    def __str__(self) -> str:
        return indent(f"{self.bar()}\n{self.table()}", "  ")


def budget_of(
    node: Node,
    measured: int | None = None,
    strangers: dict[str, int] | None = None,
    managed: dict[str, int] | None = None,
) -> Budget:
    """Sum a host's claims, with those of the owner's `managed` units, by their names."""
    total = node.total_memory(measured)
    claims = {member.label: member.claim(total) for member in node.members}
    claims |= {name: Claim(declared=size) for name, size in (managed or {}).items()}
    allowance = max((member.engine.start_up_allowance for member in node.members), default=0)
    return Budget(total, node.spec.memory.reserve, claims, allowance, strangers or {})
