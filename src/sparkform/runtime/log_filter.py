"""Leave out pyinfra's line for every step on every host."""

import logging
import re
import sys
from pathlib import Path
from textwrap import shorten

from click import unstyle
from pyinfra import logger

from sparkform.runtime import pyinfra_internals as internals
from sparkform.runtime.pyinfra_internals import (
    NO_CHANGES,
    NO_HOSTS,
    OPERATION_FAILED,
    STARTING,
    SUCCESS,
    TABLE_HEADING,
)
from sparkform.runtime.run import current_run
from sparkform.runtime.width import width_of

_OWN_CODE = str(Path(__file__).parent)


def log_only_news(is_plan: bool) -> None:
    """For a verb, which gives a summary of its own."""

    def is_news(record: logging.LogRecord) -> bool:
        if record.pathname.startswith(_OWN_CODE):
            # A plan's summary has its changes and refusals.
            is_due = current_run().state.is_executing or record.levelno == logging.ERROR
            return record.levelno == logging.WARNING or (is_due and not is_plan)
        host, text = internals.current_host(), unstyle(str(record.msg))
        step = internals.present_operation(host) if internals.is_on_a_host() else None
        if step and step not in current_run().own_operations:
            # An operation of the owner's, whose heading was left out.
            if SUCCESS in text or OPERATION_FAILED in text:
                record.msg = f"{record.msg}: {internals.name_of(host.state, step)}"
            return NO_CHANGES not in text
        # These two only repeat that a host failed.
        return record.levelno >= logging.WARNING and not (
            OPERATION_FAILED in text or NO_HOSTS in text
        )

    logger.addFilter(is_news)


def log_no_idle_steps() -> None:
    """For bare pyinfra: sparkform's operations show only their changes, and tables fit."""
    # Where a table's column of names ends, and where it may end.
    columns = [0, 0]

    def is_kept(record: logging.LogRecord) -> bool:
        run, text = current_run(), unstyle(str(record.msg))
        # A row of the plan's table has a dash in each column in which it has no host.
        if idle := re.search(rf"{STARTING}(.*)|(.*?)(?: +-){{2}} *$", text):
            own = {internals.name_of(run.state, step) for step in run.own_operations}
            if (idle[1] or idle[2] or "").strip() in own:
                return False
        if internals.is_on_a_host() and text.endswith((SUCCESS, NO_CHANGES)):
            return internals.present_operation(internals.current_host()) not in run.own_operations
        if record.funcName == "print_rows" and (width := width_of(sys.stderr)):
            if text.startswith(TABLE_HEADING):
                end = len(text) - len(text.removeprefix(TABLE_HEADING).lstrip())
                columns[:] = end, max(min(end, end + width - len(text) - 4), len(TABLE_HEADING))
            name = shorten(text[: columns[0]], columns[1] - 2, placeholder="...")
            record.msg = f"{name:{columns[1]}}{text[columns[0] :].rstrip()}"
        return True

    logger.addFilter(is_kept)
