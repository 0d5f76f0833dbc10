"""What the watch has seen of a unit, and when that shows it to be hung."""

from dataclasses import field

from sparkform.agent.paths import WATCH_NOTES
from sparkform.agent.protocol import Data
from sparkform.agent.records import read_note
from sparkform.agent.system import process_stat

# A unit that neither gets on nor uses the processor for this long is hung.
QUIET_SECONDS = 45
# Answering the watch itself takes less of a core than this.
_IDLE_SHARE = 0.01
# Ranks poll each other: SGLang's head takes a fiftieth of a core to wait for a frozen worker.
_POLLING_SHARE = 0.05


class Seen(Data):
    """What the watch has seen of one run of a unit. Times are monotonic."""

    invocation: str = ""
    since: float = 0
    looked: float = 0
    # When it last got on with its work or had none, and the figures that showed it.
    moved: float = 0
    figures: list[str] = field(default_factory=list)
    traffic: list[str] = field(default_factory=list)
    # When those last moved while it had requests in hand.
    worked: float = 0
    # When it last used the processor, and its seconds of that so far.
    computed: float = 0
    cpu_seconds: float = 0

    @property
    def quiet_seconds(self) -> float:
        return self.looked - max(self.moved, self.computed)

    def look(self, now: float, cpu_seconds: float, has_ranks: bool = False) -> None:
        # With no figures, a little use of the processor may be the only sign of work.
        idle_share = _POLLING_SHARE if has_ranks and self.figures else _IDLE_SHARE
        if cpu_seconds - self.cpu_seconds > idle_share * (now - self.looked):
            self.computed = now
        self.looked, self.cpu_seconds = now, cpu_seconds

    def fault(self, patience: float) -> str | None:
        """One step of a slow model may take `patience` seconds, all of them spent computing."""
        stalled = self.looked - self.moved
        is_hung = self.quiet_seconds > QUIET_SECONDS or stalled > patience
        return f"it has made no progress for {stalled:.0f} s" if is_hung else None


def read_seen(unit: str) -> Seen:
    return read_note(Seen, WATCH_NOTES / f"{unit}.json")


def is_frozen(pids: set[int]) -> bool:
    """Whether a signal has stopped one of them."""
    return any(process_stat(pid)[1:2] == ["T"] for pid in pids)
