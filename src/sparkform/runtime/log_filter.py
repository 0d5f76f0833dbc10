"""The verbs leave out pyinfra's line for every step on every host."""

import logging
from pathlib import Path

from click import unstyle
from pyinfra import logger

from sparkform.runtime import pyinfra_internals as internals
from sparkform.runtime.pyinfra_internals import NO_CHANGES, NO_HOSTS, OPERATION_FAILED, SUCCESS
from sparkform.runtime.run import current_run

_OWN_CODE = str(Path(__file__).parent)


def log_only_news(is_plan: bool) -> None:
    def is_news(record: logging.LogRecord) -> bool:
        if record.pathname.startswith(_OWN_CODE):
            # A plan's summary has its changes and refusals.
            return not is_plan or record.levelno == logging.WARNING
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
