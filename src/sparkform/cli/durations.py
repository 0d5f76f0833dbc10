"""Read a length of time from the command line."""

from contextlib import suppress

from sparkform.spec import BadInput
from sparkform.spec.problems import Invalid, Place
from sparkform.spec.scalars import parse_duration


def seconds_in(text: str, flag: str) -> int:
    with suppress(Invalid):
        if seconds := parse_duration(text):
            return seconds
    raise BadInput.at(Place(key=flag), "is not a length of time", "write it like 20m or 1h")
