"""Refuse an owner's drop-in that could take a unit past its claim, or out of its sandbox."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePosixPath

from sparkform.spec.problems import Invalid

# systemd passes over a setting that starts with X-.
ACCEPTED = "X-OutsideBudget"
# What it runs and reads, what limits it, who ends it first, and who can reach it.
_UNSEEN = re.compile(
    r"Exec(Start|StartPre|StartPost|SearchPath)|\w*Environment\w*|Memory(Max|SwapMax|Limit)|OOM\w+"
    r"|Slice|Bind\w*Paths|(Root|Working)Directory|InaccessiblePaths|IPAddress\w+|User"
)


def objections(units: Collection[str], drop_ins: Mapping[str, list[str]]) -> Iterator[Invalid]:
    """`drop_ins` gives the names of each file's settings."""
    for path, settings in sorted(drop_ins.items()):
        unseen = sorted(set(filter(_UNSEEN.fullmatch, settings)))
        changed = [unit for unit in units if _applies(PurePosixPath(path).parent.stem, unit)]
        if unseen and changed and ACCEPTED not in settings:
            yield Invalid(
                f"{path} sets {', '.join(unseen)} for {changed[0]}, which the budget cannot see",
                "move that to the fleet's files, such as `args` or `env`; or, to take the risk, "
                f"add the line `{ACCEPTED}=yes` to that file",
            )


def _applies(name: str, unit: str) -> bool:
    """One for `sparkform-.service` is for every unit whose name starts so."""
    stem = name.removesuffix(".service")
    return name == unit or (stem.endswith("-") and unit.startswith(stem))
