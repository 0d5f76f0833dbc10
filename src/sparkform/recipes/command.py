"""A server's arguments, from which the flags that have keys are taken one by one."""

import re
from collections.abc import Callable, Iterable


def is_flag(word: str) -> bool:
    return bool(re.match(r"--?[A-Za-z]", word))


def grouped(words: Iterable[str]) -> list[list[str]]:
    """Each flag with the values that follow it."""
    groups: list[list[str]] = []
    for word in words:
        if is_flag(word) or not groups:
            groups.append([])
        groups[-1].append(word)
    return groups


def flag_of(group: list[str]) -> str:
    return group[0].partition("=")[0].replace("_", "-") if is_flag(group[0]) else ""


def values_of(group: list[str]) -> list[str]:
    return [*group[0].split("=", 1)[1:], *group[1:]]


class RecipeCommand:
    def __init__(self, words: Iterable[str]) -> None:
        self.groups = grouped(words)

    @property
    def words(self) -> list[str]:
        return [word for group in self.groups for word in group]

    def take_leading(self) -> list[str]:
        """The words before the first flag."""
        return self.groups.pop(0) if self.groups and not flag_of(self.groups[0]) else []

    def peek(self, flags: str) -> list[str] | None:
        """The values of the last of these flags, which is the one that a server obeys."""
        found = [group for group in self.groups if flag_of(group) in flags.split()]
        return values_of(found[-1]) if found else None

    def take(self, flags: str) -> list[str] | None:
        values = self.peek(flags)
        self.groups = [group for group in self.groups if flag_of(group) not in flags.split()]
        return values

    def rewrite(self, flags: str, change: Callable[[str], str]) -> None:
        for group in self.groups:
            if flag_of(group) in flags.split():
                group[:] = [group[0].partition("=")[0], *map(change, values_of(group))]

    def add(self, *words: str) -> None:
        self.groups += grouped(words)
