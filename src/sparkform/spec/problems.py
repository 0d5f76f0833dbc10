"""How bad input is described: where it is, why it is bad, and what to do."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

KeyPath = tuple[str | int, ...]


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
        super().__init__("\n".join(map(str, self.problems)))

    @classmethod
    def at(cls, place: Place, cause: str, fix: str) -> "BadInput":
        return cls([Problem(place, cause, fix)])


class Invalid(ValueError):
    """A bad value, raised by code that does not know which file it came from."""

    def __init__(self, cause: str, fix: str, *, at: KeyPath = ()) -> None:
        super().__init__(f"{cause}; {fix}")
        self.cause, self.fix, self.at = cause, fix, at


def suggest(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    known = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower(), known, n=1):
        return f"did you mean `{known[close[0]]}`?"
    return otherwise or f"use one of: {', '.join(known.values())}"
