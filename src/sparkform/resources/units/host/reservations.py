"""Let a switch and loads on demand go on side by side.

Each reserves the units that it may start or stop, and the most that those will claim together.
Only the choice is made under one lock, and never a drain, a load or a trial. A reservation is a
locked file, so it ends with its holder.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fcntl import LOCK_SH
from pathlib import Path

from sparkform.agent.paths import RUNTIME
from sparkform.agent.protocol import Data, decode, encode
from sparkform.agent.system import exclusively, if_free
from sparkform.resources.units.records import Version

FOLDER, _CHOOSING = RUNTIME / "reservations", RUNTIME / "reservations.lock"
SWITCH = "switch"


class Reserved(Data):
    units: set[str]
    claim: int
    # The largest start-up allowance among those that start at boot.
    allowance: int = 0

    def as_holder(self, name: str) -> Version:
        """To the rule of who makes room, it is one more unit that never stops."""
        return Version(f"reserved by {name}", "", name, self.claim, 0, "", allowance=self.allowance)


class Reservation:
    """Until it has said what it holds, as on a full /run, it holds everything."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def hold(self, reserved: Reserved) -> None:
        """Call it while `choosing`."""
        with suppress(OSError):
            self._path.write_text(json.dumps(encode(reserved)))


@contextmanager
def reservation(name: str) -> Iterator[Reservation]:
    with exclusively(path := FOLDER / name):
        path.write_text("")
        yield Reservation(path)


@contextmanager
def choosing(own: str = "") -> Iterator[dict[str, Reserved] | None]:
    """Give the others' reservations, which stand for the block; None if one holds everything."""
    with exclusively(_CHOOSING):
        try:
            held = (path for path in FOLDER.glob("*") if path.name != own and is_held(path.name))
            others = {path.name: decode(Reserved, json.loads(path.read_text())) for path in held}
        except ValueError:
            others = None
        yield others


def is_held(name: str) -> bool:
    with if_free(FOLDER / name, LOCK_SH) as is_free:
        return not is_free


def units_of(reserved: Iterable[Reserved]) -> set[str]:
    return {unit for one in reserved for unit in one.units}
