"""A file that arrives over several connections, and yet grows only at its end.

The first segment goes straight into the partial file. Each later one waits beside it, in a piece
named for its offset, until its turn. So every size on disk counts bytes that have arrived, and a
kill at any moment loses none.
"""

import glob
import os
import shutil
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import BinaryIO

# A file's last segments are hashed while no connection is busy. Twice the 8 of `hf download`
# makes up for that.
CONNECTIONS = 16
SHORTEST, LONGEST = 2**21, 2**25
CHUNK = 2**20
_POLL_SECONDS = 0.01


class Abandoned(Exception):
    """Nobody waits for this segment any more."""


class Segment:
    """The bytes from `start` to `end`, which one thread appends to `path`."""

    def __init__(self, path: Path, start: int, end: int) -> None:
        self.path, self.start, self.end = path, start, end
        self.position = min(start + _size_of(path), end)
        self.ended = threading.Event()
        self.error: Exception | None = None
        self.is_abandoned = False
        self._file: BinaryIO | None = None
        self._writing = threading.Lock()

    def append(self, chunk: bytes) -> None:
        with self._writing:
            if self.is_abandoned:
                raise Abandoned
            self._file = self._file or self.path.open("ab", buffering=0)
            written = 0
            while written < len(chunk):
                written += self._file.write(chunk[written:])
            self.position += written

    def begin(self, fill: Callable[["Segment"], None]) -> None:
        def work() -> None:
            try:
                fill(self)
            except Exception as error:
                self.error = error
            self.ended.set()

        # A daemon, so that a stalled connection does not hold up the end of the program.
        threading.Thread(target=work, daemon=True).start()

    def abandon(self) -> None:
        with self._writing:
            self.is_abandoned = True
            if self._file:
                self._file.close()


class Assembly:
    def __init__(self, partial: Path, size: int, connections: int) -> None:
        self.partial, self.connections = partial, connections
        _take_in_pieces(partial)
        if _size_of(partial) > size:
            os.truncate(partial, 0)
        length = _segment_length(size, connections)
        starts = range((_size_of(partial) // length + 1) * length, size, length)
        self.segments = [Segment(partial, 0, min(starts.start, size))] + [
            Segment(Path(f"{partial}.{start}"), start, min(start + length, size))
            for start in starts
        ]
        # Until the server has shown that it serves ranges, only the first segment is asked for.
        self.is_ranged = False
        self._joined = self._begun = 0

    def arrived(self) -> int:
        joined = self._joined
        under_way = self.segments[joined : joined + 2 * self.connections]
        return under_way[0].start + sum(s.position - s.start for s in under_way)

    def stop_dividing(self, size: int) -> None:
        del self.segments[1:]
        self.segments[0].end = size

    def chunks(self, fill: Callable[[Segment], None]) -> Generator[bytes, None, None]:
        """The file in order, as it reaches the partial file; an empty chunk while none does."""
        with self.partial.open("ab") as whole:
            try:
                for index, segment in enumerate(self.segments):
                    self._joined = index
                    for chunk in self._follow(segment, fill):
                        if segment.start:
                            whole.write(chunk)
                            whole.flush()
                        yield chunk
                    segment.abandon()
                    if segment.start:
                        segment.path.unlink(missing_ok=True)
            finally:
                for segment in self.segments:
                    segment.abandon()

    def _follow(self, segment: Segment, fill: Callable[[Segment], None]) -> Iterator[bytes]:
        while segment.position == segment.start and not segment.ended.is_set():
            self._keep_busy(fill)
            segment.ended.wait(_POLL_SECONDS)
            yield b""
        if segment.error and segment.position == segment.start:
            raise segment.error
        with segment.path.open("rb", buffering=0) as file:
            while True:
                self._keep_busy(fill)
                has_ended = segment.ended.is_set()
                chunk = file.read(min(CHUNK, segment.position - segment.start - file.tell()))
                if not chunk and has_ended:
                    break
                if not chunk:
                    segment.ended.wait(_POLL_SECONDS)
                yield chunk
        if segment.error:
            raise segment.error

    def _keep_busy(self, fill: Callable[[Segment], None]) -> None:
        # Pieces that do not run far ahead are gone before the kernel writes them to disk.
        reach = self._joined + 2 * self.connections if self.is_ranged else 1
        busy = sum(not s.ended.is_set() for s in self.segments[self._joined : self._begun])
        for segment in self.segments[self._begun : reach][: self.connections - busy]:
            segment.begin(fill)
            self._begun += 1


def pieces(partial: Path) -> dict[int, Path]:
    """By offset, in order."""
    found = partial.parent.glob(f"{glob.escape(partial.name)}.*")
    return dict(sorted((int(p.suffix[1:]), p) for p in found if p.suffix[1:].isdecimal()))


def discard_pieces(partial: Path) -> None:
    for piece in pieces(partial).values():
        piece.unlink(missing_ok=True)


def _take_in_pieces(partial: Path) -> None:
    """Those of an earlier run whose turn has come."""
    with partial.open("ab") as whole:
        for start, path in pieces(partial).items():
            if start <= whole.tell():
                with path.open("rb") as piece:
                    piece.seek(whole.tell() - start)
                    shutil.copyfileobj(piece, whole, CHUNK)
                whole.flush()
                path.unlink()


def _segment_length(size: int, connections: int) -> int:
    """The same in every run, and such that the connections finish together."""
    if connections == 1:
        return size + 1
    rounds = size // (connections * LONGEST) + 1
    return max(size // (connections * rounds) + 1, SHORTEST)


def _size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
