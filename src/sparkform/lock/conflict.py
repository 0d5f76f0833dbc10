"""Part a file that has git's conflict markers into the two files that were merged."""

import subprocess
from bisect import bisect
from dataclasses import dataclass, field
from pathlib import Path

from sparkform.spec.document import CONFLICT_MARKER
from sparkform.spec.problems import BadInput, Place

MAX_MARKERS = 100_000
RESTORE = "restore it from version control, and run `sparkform lock`"
# Which markers may follow each. `|` starts the common ancestor's lines, in git's diff3 styles.
_FOLLOWERS = {b">": b"<", b"<": b"|=", b"|": b"=", b"=": b">"}


@dataclass
class Side:
    """One side's text, which knows where its lines are in the file."""

    label: str
    pieces: list[bytes] = field(default_factory=list)
    # The line on which each piece starts, here and in the file.
    starts: list[int] = field(default_factory=lambda: [1])
    file_starts: list[int] = field(default_factory=list)

    def add(self, piece: bytes, file_line: int) -> None:
        self.pieces.append(piece)
        self.starts.append(self.starts[-1] + piece.count(b"\n"))
        self.file_starts.append(file_line)

    def place(self, line: int, key: str = "") -> Place:
        index = bisect(self.starts, line, hi=len(self.pieces)) - 1
        return Place(self.label, self.file_starts[index] + line - self.starts[index], key)


def sides_of(content: bytes, label: str) -> tuple[list[Side], Place | None]:
    """Give ours and theirs, and the first marker's place. With no marker, there is one side."""
    ours, theirs = Side(label), Side(label)
    owners = {b">": [ours, theirs], b"<": [ours], b"|": [], b"=": [theirs]}
    state, width, position, line = b">", 0, 0, 1
    first = last = None
    for count, marker in enumerate(CONFLICT_MARKER.finditer(content)):
        # The ancestor of a criss-cross merge has conflicts of its own, with longer markers.
        if state == b"|" and len(marker[1]) > width:
            continue
        piece = content[position : marker.start()]
        for side in owners[state]:
            side.add(piece, line)
        line += piece.count(b"\n")
        first, last = first or Place(label, line), Place(label, line)
        if count >= MAX_MARKERS:
            raise BadInput.at(last, f"has more than {MAX_MARKERS} git conflict markers", RESTORE)
        if marker[2] not in _FOLLOWERS[state]:
            raise _unpaired(last)
        state, width, position, line = marker[2], len(marker[1]), marker.end(), line + 1
    if last and state != b">":
        raise _unpaired(last)
    for side in ours, theirs:
        side.add(content[position:], line)
    return [ours, theirs] if first else [ours], first


def staged(path: Path, stage: int) -> Side | None:
    """Give a version from git's index, during a merge: 1 is the ancestor, 2 ours and 3 theirs."""
    argv = ["git", "cat-file", "blob", f":{stage}:./{path.name}"]
    try:
        content = subprocess.run(argv, cwd=path.parent, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    side = Side(str(path))
    side.add(content, 1)
    return side


def _unpaired(place: Place) -> BadInput:
    cause = "has a git conflict marker without its partners; is a merge unfinished?"
    fix = "delete the line, or bring the others back with `git checkout --merge`"
    return BadInput.at(place, cause, f"{fix}; then run `sparkform lock`")
