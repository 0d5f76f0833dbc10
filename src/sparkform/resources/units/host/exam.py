"""Questions that a unit's user puts to it, beyond its probe, and what follows from the answers."""

from sparkform.agent.protocol import Data, Message
from sparkform.resources.units.records import Record, Version


class Marks(Data):
    # What fails the run in any case.
    failure: str | None = None
    # What is wrong with its answers, though it may be a false alarm.
    doubt: str | None = None
    # Why it could not be judged.
    unheard: str | None = None


class Exam(Message):
    def take(self, version: Version, is_leaving: bool = False) -> Marks:
        """Ask a running version. One that `is_leaving` only shows what its successor must match."""
        raise NotImplementedError


def did_well(record: Record, marks: Marks | None) -> bool:
    """Whether the version that last answered made sense: just now, or else when it was kept."""
    if marks and not marks.unheard:
        return not (marks.doubt or marks.failure)
    return bool(record.current and not record.doubt)


def objection(marks: Marks, last_did_well: bool) -> str | None:
    """Say why a version may not stay."""
    if marks.doubt and last_did_well and not marks.failure:
        return f"{marks.doubt}, and it did better before"
    return marks.failure
