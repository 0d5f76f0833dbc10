"""Show long work: as live bars on a terminal, and as plain lines elsewhere."""

import logging
import sys
import time
from datetime import timedelta
from functools import cache
from threading import RLock
from typing import Any

from tqdm import tqdm

from sparkform.agent.system import format_size
from sparkform.runtime.pyinfra_internals import wrap_log_handlers
from sparkform.runtime.remote import Remote

_REDRAW_SECONDS, _REPORT_SECONDS = 0.2, 10
_PERCENT = 100


class Meter:
    """A `total` of 100 is a percentage, and any other is in bytes. Its bar goes when it does."""

    def __init__(self, remote: Remote, label: str) -> None:
        self.remote, self.label = remote, label
        self.doing, self.since, self.first, self.next_at = "", 0.0, 0, 0.0
        self.bar: Any = None

    def show(self, doing: str, done: int = 0, total: int = 0) -> None:
        now, is_transfer = time.monotonic(), total not in (0, _PERCENT)
        if doing != self.doing:
            self.doing, self.since, self.first = doing, now, done
            # A transfer is worth a line once it has a rate.
            self.next_at = now + 2 if is_transfer else now
        if now < self.next_at:
            return
        if sys.stderr.isatty():
            self.next_at = now + _REDRAW_SECONDS
            self._draw(self.label if is_transfer else f"{self.label}: {doing}", done, total)
        else:
            self.next_at = now + _REPORT_SECONDS * (1 if total else 6)
            self.remote.say(f"{self.label}: {', '.join([doing, *self._figures(done, total)])}")

    def _draw(self, heading: str, done: int, total: int) -> None:
        if self.bar is None:
            self.bar = _bars()(bar_format="{desc}", dynamic_ncols=True, leave=False)
        bar = self.bar
        bar.desc, bar.total = f"    {self.remote.host.print_prefix}{heading}", total or None
        bar.bar_format = "{desc} |{bar}| {unit}" if total else "{desc}, {elapsed}"
        # tqdm would put a comma before a postfix, and count its own rate in other units.
        bar.unit, bar.n = ", ".join(self._figures(done, total)), done
        bar.refresh()

    def _figures(self, done: int, total: int) -> list[str]:
        if not total:
            return []
        rate = (done - self.first) / (time.monotonic() - self.since or 1)
        speed = f" at {format_size(rate)}/s" if rate > 0 else ""
        sizes = f"{format_size(done)} of {format_size(total)}{speed}"
        left = [f"{timedelta(seconds=round((total - done) / rate))} left"] if rate > 0 else []
        return [f"{done}%" if total == _PERCENT else sizes, *left]


@cache
def _bars() -> Any:
    """tqdm, once pyinfra's lines have been told to go above its bars."""
    tqdm.monitor_interval = 0
    tqdm.set_lock(RLock())

    class AboveTheBars(logging.Handler):
        def __init__(self, inner: logging.Handler) -> None:
            super().__init__()
            self.inner = inner

        def emit(self, record: logging.LogRecord) -> None:
            with tqdm.external_write_mode(sys.stderr):
                self.inner.handle(record)

    class Bar(tqdm):  # type: ignore[misc]
        def close(self) -> None:
            super().close()
            # After any bar but the top one, tqdm leaves the cursor in the middle of a line.
            sys.stderr.write("\r")

    wrap_log_handlers(AboveTheBars)
    return Bar
