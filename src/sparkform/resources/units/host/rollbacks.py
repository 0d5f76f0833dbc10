"""Count the changes that failed and were undone, since the host booted."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import field

from sparkform.agent.paths import RUNTIME
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import read_note
from sparkform.agent.system import write_note

_NOTE = RUNTIME / "rollbacks.json"


class _Rollbacks(Data):
    by_unit: dict[str, int] = field(default_factory=dict)


def rollbacks() -> Counter[str]:
    return Counter(read_note(_Rollbacks, _NOTE).by_unit)


def note_rollbacks(units: Iterable[str]) -> None:
    if new := Counter(units):
        write_note(_NOTE, encode(_Rollbacks(dict(rollbacks() + new))))
