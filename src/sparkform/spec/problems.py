"""How bad input is described: where it is, why it is bad, and what to do."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

KeyPath = tuple[str | int, ...]
MAX_PROBLEMS = 100
# Hosts that share a group file each find its mistakes again.
_MAX_FINDINGS = 5000
_MAX_LISTED = 40
# difflib is slow, so it sees only short words.
_MAX_LETTERS = 100


@dataclass(frozen=True, order=True)
class Place:
    file: str = ""
    line: int = 0
    key: str = ""

    def __str__(self) -> str:
        position = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(part for part in (position, self.key) if part)


@dataclass(frozen=True, order=True)
class Problem:
    place: Place
    cause: str
    fix: str

    def __str__(self) -> str:
        heading = ": ".join(part for part in (str(self.place), self.cause) if part)
        return f"{heading}\n  fix: {self.fix}".replace("\n", "\n  ")


class BadInput(Exception):
    """Everything that is wrong with a fleet's files."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        # Hosts that share a group file share its mistakes.
        self.problems = sorted(set(problems))
        lines = [str(problem) for problem in self.problems[:MAX_PROBLEMS]]
        if len(self.problems) > MAX_PROBLEMS:
            lines.append(f"There are more than {MAX_PROBLEMS} mistakes. Mend these, and rerun.")
        super().__init__("\n".join(lines))

    @classmethod
    def at(cls, place: Place, cause: str, fix: str) -> "BadInput":
        return cls([Problem(place, cause, fix)])


class Findings:
    """Gathers problems, and ends the search once there are more than anyone would read."""

    def __init__(self) -> None:
        self.problems: set[Problem] = set()
        self.count = 0

    def add(self, problem: Problem) -> None:
        self.problems.add(problem)
        self.count += 1
        if len(self.problems) > MAX_PROBLEMS or self.count > _MAX_FINDINGS:
            raise BadInput(self.problems)

    def extend(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self.add(problem)

    def refuse(self, more: Iterable[Problem] = ()) -> None:
        """Raise BadInput if there is any problem, here or in `more`."""
        self.extend(more)
        if self.problems:
            raise BadInput(self.problems)


class Invalid(ValueError):
    """A bad value, raised by code that does not know which file it came from."""

    def __init__(self, cause: str, fix: str, *, at: KeyPath = ()) -> None:
        super().__init__(f"{cause}; {fix}")
        self.cause, self.fix, self.at = cause, fix, at


def some_of(names: Collection[str]) -> str:
    """List names, and only count the rest of a long list."""
    rest = len(names) - _MAX_LISTED
    return ", ".join(islice(names, _MAX_LISTED)) + (f" and {rest} more" if rest > 0 else "")


def suggest(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    known = tuple(choices)
    by_lower = {choice.lower(): choice for choice in known}
    if len(word) <= _MAX_LETTERS and (close := get_close_matches(word.lower(), by_lower, n=1)):
        return f"did you mean `{by_lower[close[0]]}`?"
    return otherwise or f"use one of: {some_of(known)}"
