"""One file over HTTP: resumed, retried and hashed. The controller uses this too."""

import hashlib
import http.client
import os
import ssl
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import closing
from dataclasses import field, replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from sparkform.agent.protocol import Data
from sparkform.agent.segments import CHUNK, CONNECTIONS, Assembly, Segment, discard_pieces, pieces
from sparkform.agent.system import Failure

STALL_SECONDS = 30
ATTEMPTS = 6
_FLUSH_BYTES = 2**25
Report = Callable[[int], None]


class File(Data):
    name: str
    size: int
    digest: str


class Source(Data):
    url: str
    label: str = ""
    token: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    proxy: str | None = field(default=None, repr=False)
    # A peer is reached with no proxy, and may still be fetching the file itself.
    is_peer: bool = False
    connections: int = CONNECTIONS
    attempts: int = ATTEMPTS
    timeout: float = STALL_SECONDS


class _Redirects(urllib.request.HTTPRedirectHandler):
    """A token is for the Hub alone, and not for the storage that it redirects to."""

    def redirect_request(
        self,
        req: urllib.request.Request,
        fp: IO[bytes],
        code: int,
        msg: str,
        headers: http.client.HTTPMessage,
        newurl: str,
    ) -> urllib.request.Request | None:
        onward = super().redirect_request(req, fp, code, msg, headers, newurl)
        if onward and urlsplit(onward.full_url)[:2] != urlsplit(req.full_url)[:2]:
            onward.remove_header("Authorization")
        return onward


def open_url(source: Source, start: int = 0, end: int | None = None) -> http.client.HTTPResponse:
    headers = {"User-Agent": "sparkform"} | source.headers
    if source.token:
        headers["Authorization"] = f"Bearer {source.token}"
    if start or end:
        headers["Range"] = f"bytes={start}-{end - 1 if end else ''}"
    proxies = {"http": source.proxy, "https": source.proxy} if source.proxy else None
    proxying = urllib.request.ProxyHandler({} if source.is_peer else proxies)
    request = urllib.request.Request(source.url, headers=headers)
    response: http.client.HTTPResponse = urllib.request.build_opener(proxying, _Redirects).open(
        request, timeout=source.timeout
    )
    return response


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


def retry_after(headers: Any) -> int:
    """The seconds that a server asks to be left alone for, within reason."""
    asked = headers.get("Retry-After", "")
    return min(int(asked), 300) if asked.isdecimal() else 0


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


def download(source: Source, file: File, partial: Path, report: Report) -> None:
    """Complete `partial`. Bytes that came are kept on any failure but a wrong hash."""
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    inherited = bool(partial.stat().st_size or pieces(partial))
    while True:
        try:
            is_right = _Transfer(source, file, partial).complete(report)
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
        # Where the source last led. The Hub limits requests, and its storage does not.
        self.storage: Source | None = None

    def complete(self, report: Report) -> bool:
        """Whether the whole file has the right hash."""
        digest, hashed, flushed = new_digest(self.file), 0, 0
        with closing(self.assembly.chunks(self.fill)) as chunks, self.partial.open("rb") as whole:
            for chunk in chunks:
                digest.update(chunk)
                report(self.assembly.arrived())
                if (hashed := hashed + len(chunk)) - flushed >= _FLUSH_BYTES:
                    _start_writing(whole, flushed, hashed)
                    flushed = hashed
            os.fsync(whole.fileno())
        return digest.hexdigest() == self.file.digest

    def fill(self, segment: Segment) -> None:
        failures, furthest = 0, self.assembly.arrived()
        while segment.position < segment.end and not segment.is_abandoned:
            before = segment.position
            try:
                self.receive(segment)
                cause, pause = "the connection closed early", 0
            except urllib.error.HTTPError as error:
                cause, pause = self.judge(error)
            except (urllib.error.URLError, http.client.HTTPException) as error:
                cause, pause = str(getattr(error, "reason", repr(error))), 0
            except (TimeoutError, ConnectionError, ssl.SSLError) as error:
                cause, pause = str(error), 0
            # A server that admits few connections has not failed while it serves the others.
            if (arrived := self.assembly.arrived()) > furthest:
                failures, furthest = 0, arrived
            if segment.position > before or segment.is_abandoned:
                continue
            if (failures := failures + 1) >= self.source.attempts:
                raise Failure(f"{self.source.label} did not deliver {self.file.name}: {cause}")
            time.sleep(pause or 2 ** (failures - 2))

    def receive(self, segment: Segment) -> None:
        size = self.file.size
        with self.open(segment.position, segment.end if segment.end < size else None) as response:
            if response.status == 206:
                self.assembly.is_ranged = True
            elif self.assembly.is_ranged and len(self.assembly.segments) > 1:
                raise _RangeIgnored
            else:
                self.assembly.stop_dividing(size)
                unwanted = segment.position
                while unwanted and (chunk := _read(response, unwanted)):
                    unwanted -= len(chunk)
            while chunk := _read(response, segment.end - segment.position):
                segment.append(chunk)

    def open(self, start: int, end: int | None) -> http.client.HTTPResponse:
        if storage := self.storage:
            try:
                return open_url(storage, start, end)
            except OSError as error:
                # Its signed address lasts only so long, and the source may lead elsewhere now.
                self.storage = None
                if not isinstance(error, urllib.error.HTTPError) or is_transient(error.code):
                    raise
        response = open_url(self.source, start, end)
        if urlsplit(response.url)[:2] != urlsplit(self.source.url)[:2]:
            self.storage = replace(self.source, url=response.url, token=None, headers={})
        return response

    def judge(self, error: urllib.error.HTTPError) -> tuple[str, int]:
        if is_transient(error.code):
            return f"HTTP {error.code}", retry_after(error.headers)
        advice = ""
        if error.code in (401, 403):
            advice = "; if it is gated, accept its terms and set `hub.token` or HF_TOKEN"
        raise Failure(f"{self.source.label} refused {self.file.name}: HTTP {error.code}{advice}")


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
