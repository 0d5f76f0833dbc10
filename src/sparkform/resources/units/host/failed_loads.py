"""Whether the last load of a unit on demand failed, and how long it rests after that."""

import time

from sparkform.agent.paths import GATEWAY
from sparkform.agent.protocol import Data, encode
from sparkform.agent.records import read_note
from sparkform.agent.system import write_note
from sparkform.resources.units.host.starts import RESTS, read_start
from sparkform.resources.units.records import Version

# Each load can freeze a host, so these seconds follow those that fail.
_RESTS = 0, 10, *RESTS


class FailedLoads(Data):
    # systemd's id of the last. Any later start, as by a switch, ends the count.
    invocation: str = ""
    count: int = 0
    # On the monotonic clock.
    rests_until: float = 0


def failed_loads(version: Version) -> FailedLoads:
    found = read_note(FailedLoads, GATEWAY / f"{version.unit}.failed")
    return found if found.invocation == read_start(version.unit).invocation else FailedLoads()


def note_failed_load(version: Version, earlier: FailedLoads) -> None:
    until = time.monotonic() + _RESTS[min(earlier.count, len(_RESTS) - 1)]
    noted = FailedLoads(read_start(version.unit).invocation, earlier.count + 1, until)
    write_note(GATEWAY / f"{version.unit}.failed", encode(noted))
