"""Fit text to a terminal. What goes to a pipe or a file keeps its long lines, for grep."""

import os
import re
import sys
from textwrap import fill
from typing import TextIO

_NARROWEST = 40


def width_of(stream: TextIO) -> int | None:
    if not stream.isatty():
        return None
    return os.get_terminal_size(stream.fileno()).columns or 80


def fitted(text: str, stream: TextIO, margin: int = 0) -> str:
    """Fold its long lines, each under its own indent. `margin` columns are taken already."""
    if not (width := width_of(stream)):
        return text
    room = max(width - margin, _NARROWEST)
    return "\n".join(_folded(line, room) if len(line) > room else line for line in text.split("\n"))


def show(*lines: str, file: TextIO | None = None) -> None:
    """Print them, fitted. A reader that has gone, as `head` does, stops none of the work."""
    stream = file or sys.stdout
    try:
        print(fitted("\n".join(lines), stream), file=stream, flush=True)
    except BrokenPipeError:
        discard(stream)


def discard(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _folded(line: str, width: int) -> str:
    lead = re.split(r"[^ |]", line, maxsplit=1)[0]
    return fill(line, width, subsequent_indent=f"{lead}  ", break_on_hyphens=False)
