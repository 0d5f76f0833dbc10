"""One file over HTTP: resumed, retried and hashed. The controller uses this too."""

import hashlib
import http.client
import os
import ssl
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import IO
from urllib.error import URLError

from sparkform.agent.address import Address
from sparkform.agent.backoff import Backoff
from sparkform.agent.protocol import Data
from sparkform.agent.segments import CHUNK, Assembly, Segment, discard_pieces, pieces
from sparkform.agent.system import Failure
from sparkform.agent.web import Source

_FLUSH_BYTES = 2**25
# The source may lead elsewhere by then.
_FAILURES_AT_ONE_ADDRESS = 3
# Not every OSError: no retry cures a full disk.
_NETWORK_FAULTS = URLError, http.client.HTTPException, TimeoutError, ConnectionError, ssl.SSLError
Report = Callable[[int], None]
Say = Callable[[str], None]


class File(Data):
    name: str
    size: int
    digest: str


def new_digest(file: File) -> "hashlib._Hash":
    # The Hub knows a small file only by its git blob id.
    if len(file.digest) == 40:
        return hashlib.sha1(b"blob %d\0" % file.size)
    return hashlib.sha256()


def matches(path: Path, file: File) -> bool:
    """Whether `path` has the size and digest that `file` gives."""
    if not path.is_file() or path.stat().st_size != file.size:
        return False
    with path.open("rb") as content:
        return hashlib.file_digest(content, lambda: new_digest(file)).hexdigest() == file.digest


def download(
    source: Source, file: File, partial: Path, report: Report, say: Say = lambda reason: None
) -> None:
    """Complete `partial`. Bytes that came are kept on any failure but a wrong hash.

    `report` is told the bytes so far. While a server is waited for, `say` is told why instead.
    """
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    inherited = bool(partial.stat().st_size or pieces(partial))
    while True:
        try:
            is_right = _Transfer(source, file, partial).complete(report, say)
        except _RangeIgnored:
            source = replace(source, connections=1)
            continue
        discard_pieces(partial)
        if is_right:
            return
        partial.unlink()
        if not inherited:
            raise Failure(f"{source.label} sent a {file.name} with the wrong hash")
        # The fault may lie in what an earlier run left.
        inherited = False


class _RangeIgnored(Exception):
    """A server that had been serving ranges sent the whole file."""


class _Transfer:
    def __init__(self, source: Source, file: File, partial: Path) -> None:
        self.source, self.file, self.partial = source, file, partial
        self.assembly = Assembly(partial, file.size, source.connections)
        self.address = Address(source, file.name, self.sleep)
        self.waiting_because: str | None = None

    def complete(self, report: Report, say: Say) -> bool:
        """Whether the whole file has the right hash."""
        digest, hashed, flushed = new_digest(self.file), 0, 0
        with closing(self.assembly.chunks(self.fill)) as chunks, self.partial.open("rb") as whole:
            for chunk in chunks:
                digest.update(chunk)
                if not chunk and (reason := self.waiting_because):
                    say(reason)
                else:
                    report(self.assembly.arrived())
                if (hashed := hashed + len(chunk)) - flushed >= _FLUSH_BYTES:
                    _start_writing(whole, flushed, hashed)
                    flushed = hashed
            os.fsync(whole.fileno())
        return digest.hexdigest() == self.file.digest

    def fill(self, segment: Segment) -> None:
        backoff, furthest = Backoff(self.source, self.sleep), self.assembly.arrived()
        while segment.position < segment.end and not segment.is_abandoned:
            before = segment.position
            fault: Exception = ConnectionError("the connection closed early")
            try:
                self.receive(segment)
            except _NETWORK_FAULTS as error:
                fault = error
            # A server that admits few connections has not failed while it serves the others.
            if (arrived := self.assembly.arrived()) > furthest:
                backoff, furthest = Backoff(self.source, self.sleep), arrived
            if segment.position == before and not segment.is_abandoned:
                backoff.wait_or_give_up(fault, self.file.name)
                if backoff.failures == _FAILURES_AT_ONE_ADDRESS:
                    self.address.forget()

    def sleep(self, seconds: float, reason: str | None) -> None:
        if reason:
            self.waiting_because = reason
        time.sleep(seconds)
        if reason:
            self.waiting_because = None

    def receive(self, segment: Segment) -> None:
        size, is_divided = self.file.size, len(self.assembly.segments) > 1
        ask = self.address.open if is_divided else self.address.open_at_source
        with ask(segment.position, segment.end if segment.end < size else None) as response:
            if response.status == 206:
                self.assembly.is_ranged = True
            elif self.assembly.is_ranged and is_divided:
                raise _RangeIgnored
            else:
                self.assembly.stop_dividing(size)
                unwanted = segment.position
                while unwanted and (chunk := _read(response, unwanted)):
                    unwanted -= len(chunk)
            while chunk := _read(response, segment.end - segment.position):
                segment.append(chunk)


def _read(response: http.client.HTTPResponse, most: int) -> bytes:
    try:
        return response.read1(min(CHUNK, most)) if most else b""
    except OSError as error:
        # Told apart from a full disk, which no retry cures.
        raise ConnectionError(str(error)) from None


def _start_writing(file: IO[bytes], start: int, end: int) -> None:
    """Linux starts to write what it is told is not needed, which leaves the last fsync little."""
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)
