"""Read a service's `args` as its engine does."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sparkform.spec.problems import Invalid, KeyPath

_AMOUNT = re.compile(r"\+?((?:\d{1,15}\.?\d*|\.\d+)(?:e[+-]?\d\d?)?)([kmgtKMGT]?)", re.ASCII)


@dataclass(frozen=True)
class Flag:
    name: str
    values: list[str]
    at: KeyPath

    def invalid(self, cause: str, fix: str) -> Invalid:
        return Invalid(f"`{self.name}` {cause}", fix, at=self.at)

    @property
    def amount(self) -> float | None:
        """Its one value, if that is a number. To vLLM a small k is 1000, and a capital one 1024."""
        if not (found := _AMOUNT.fullmatch(" ".join(self.values).strip().replace("_", ""))):
            return None
        power = "_kmgt".index(found[2].lower() or "_")
        return float(found[1]) * int((1024 if found[2].isupper() else 1000) ** power)


def flags_in(args: Sequence[str], shortened: Collection[str] = (), key: str = "args") -> list[Flag]:
    """Name each flag in one way. Those that may be `shortened` are known by any start of theirs."""
    flags: list[Flag] = []
    for index, word in enumerate(args):
        if re.match(r"--?[A-Za-z]", word):
            written, *value = word.split("=", 1)
            # `--config.key value` sets one key of a flag that takes JSON.
            name, *member = written.split(".", 1)
            name = name.replace("_", "-")
            if name.startswith("--") and name not in shortened:
                name = min((whole for whole in shortened if whole.startswith(name)), default=name)
            flags.append(Flag(name, [*member, *value], (key, index)))
        elif flags:
            flags[-1].values.append(word)
    return flags


def amounts(flags: Sequence[Flag]) -> dict[str, float]:
    """Give each flag's number. Of several, an engine obeys the last."""
    return {flag.name: amount for flag in flags if (amount := flag.amount) is not None}


def refused(flags: Sequence[Flag], cause: str, fixes: Mapping[str, str]) -> Iterator[Invalid]:
    return (flag.invalid(cause, fixes[flag.name]) for flag in flags if flag.name in fixes)


def not_numbers(flags: Sequence[Flag], counted: Collection[str]) -> Iterator[Invalid]:
    for flag in flags:
        if flag.name in counted and flag.amount is None:
            yield flag.invalid("is counted in the budget, and has no number", "give it one")


def keyed(flags: Mapping[str, str]) -> dict[str, str]:
    """Give the fix for each flag, from the flags that each key of a service stands for."""
    return by_flag({names: f"remove it, and set `{key}`" for key, names in flags.items()})


def by_flag(fixes: Mapping[str, str]) -> dict[str, str]:
    """Turn a table whose keys list several flags into one with a flag to a key."""
    return {flag: fix for flags, fix in fixes.items() for flag in flags.split()}
