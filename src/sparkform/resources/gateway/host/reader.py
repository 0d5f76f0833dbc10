"""Take a request that HAProxy cannot route by itself, find its model, and hand it back.

HAProxy sees only what fits in one buffer, and all of its buffers are of one size. Buffers for the
largest body would let it hold a few dozen requests. So a large body waits here, in a file with no
name. systemd starts this when HAProxy connects, and it ends when it has had no request for a while.
"""

import os
import select
import shutil
import socket
import tempfile
import threading
import time
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from io import BufferedReader
from mmap import ACCESS_READ, mmap
from typing import IO

from sparkform.agent.paths import SCRATCH
from sparkform.agent.protocol import decode
from sparkform.agent.system import format_size, read_json
from sparkform.resources.gateway.host import wire
from sparkform.resources.gateway.host.bodies import Body, Unreadable, conversation_in, model_in
from sparkform.resources.gateway.host.haproxy import route_of
from sparkform.resources.gateway.host.lanes import MOST_REQUESTS
from sparkform.resources.gateway.records import ReaderSettings

MEMORY = 384 * 2**20
# Bodies are kept in memory up to this sum, and beyond it on disk.
_IN_MEMORY, _OF_A_KEY, _DISK_LEFT = 64 * 2**20, 4 * 2**30, 2**30
_PIECE, _LINGER_SECONDS = 2**15, 120
# Some bytes, and where to start and end in them.
_Part = tuple[Body, int, int]


class _Refusal(Exception):
    """Has a status and a message."""


class _Lost(Exception):
    """HAProxy hung up with no reply. Has whether the request's time in its queue had run out."""


class Reader:
    def __init__(self) -> None:
        # Bytes by key, and under None those that are in memory.
        self._held: Counter[str | None] = Counter()
        self._lock = threading.Lock()

    def serve(self, listener: socket.socket) -> None:
        wire.serve(listener, self._handle, _LINGER_SECONDS)

    def _handle(self, client: socket.socket) -> None:
        with client.makefile("rb") as stream, ExitStack() as holding:
            line, headers = wire.read_head(stream)
            try:
                settings = decode(ReaderSettings, read_json(wire.READER_SETTINGS), strict=False)
                body = holding.enter_context(self._kept(stream, headers, settings.max_body))
                pieces = _routed(body, headers, settings)
                for tries in range(wire.MOST_TRIES + 1):
                    start = wire.head(line, headers | {wire.RESENT: tries})
                    parts = [(start, 0, len(start)), *pieces]
                    if _pass_on(client, parts, holding, is_last=tries == wire.MOST_TRIES):
                        return
            except _Lost as lost:
                model = f"`{b64decode(headers[wire.MODEL]).decode()}`"
                cause = (503, wire.no_slot(model)) if lost.args[0] else (502, wire.host_lost(model))
                _refuse(client, headers, *cause)
            except _Refusal as refusal:
                holding.close()
                _refuse(client, headers, *refusal.args)
                # HAProxy could lose the reply if it could not send the rest.
                while stream.read1(_PIECE):
                    pass

    @contextmanager
    def _kept(self, stream: BufferedReader, headers: dict[str, str], limit: int) -> Iterator[Body]:
        is_chunked = headers.pop("transfer-encoding", None)
        size = limit if is_chunked else int(headers.get("content-length", 0))
        key, total = headers.get(wire.KEY, ""), 0
        with self._lock:
            # HAProxy has that limit too, but counts from nothing after a reload.
            if threading.active_count() > MOST_REQUESTS + 2:
                raise _Refusal(503, f"the gateway has {MOST_REQUESTS} requests, which is the limit")
            if self._held[key] + size > _OF_A_KEY:
                cause = f"this key has {format_size(_OF_A_KEY)} of requests waiting already"
                raise _Refusal(429, cause)
            in_memory = self._held[None] + size <= _IN_MEMORY
            self._held.update(share := {key: size, None: size * in_memory})
        try:
            with _new_file(size, in_memory) as file:
                for piece in _chunks(stream) if is_chunked else _pieces(stream, size):
                    if (total := total + len(piece)) > limit:
                        raise _Refusal(413, wire.too_large(limit))
                    _write(file, piece)
                body = mmap(file.fileno(), 0, access=ACCESS_READ) if total else b""
            with self._lock:
                self._held.subtract(share)
                self._held.update(share := {key: total, None: total * in_memory})
            with body if isinstance(body, mmap) else nullcontext():
                yield body
        finally:
            with self._lock:
                self._held.subtract(share)


def main(arguments: list[str]) -> None:
    Reader().serve(wire.activated())


def _refuse(client: socket.socket, headers: dict[str, str], status: int, cause: str) -> None:
    named = {wire.MODEL: headers.get(wire.MODEL, "")}
    wire.reply(client, status, wire.error_json(status, cause), named)


def _no_room(cause: object) -> _Refusal:
    return _Refusal(503, f"the gateway cannot keep another large request in {SCRATCH}: {cause}")


def _new_file(size: int, in_memory: bool) -> IO[bytes]:
    try:
        if in_memory:
            return os.fdopen(os.memfd_create("body"), "w+b", 0)
        if shutil.disk_usage(SCRATCH).free < _DISK_LEFT + size:
            raise _no_room("the disk is nearly full")
        return tempfile.TemporaryFile(buffering=0, dir=SCRATCH)
    except OSError as error:
        raise _no_room(error.strerror) from None


def _write(file: IO[bytes], piece: bytes) -> None:
    try:
        while piece:
            piece = piece[file.write(piece) :]
    except OSError as error:
        raise _no_room(error.strerror) from None


def _pieces(stream: BufferedReader, size: int) -> Iterator[bytes]:
    while size:
        if not (piece := stream.read1(min(size, _PIECE))):
            raise ConnectionError
        size -= len(piece)
        yield piece


def _chunks(stream: BufferedReader) -> Iterator[bytes]:
    while (line := stream.readline()).endswith(b"\n"):
        if not (size := int(line, 16)):
            return
        yield from _pieces(stream, size)
        stream.readline()
    raise ConnectionError


def _routed(body: Body, headers: dict[str, str], settings: ReaderSettings) -> list[_Part]:
    """Put its route in the headers. Give the body with the one name that the engine knows."""
    known = f"the models are: {', '.join(settings.names) or 'none yet'}"
    if (encoding := headers.get("content-encoding", "identity")) != "identity":
        raise _Refusal(415, f"the body is compressed with {encoding}; send it as it is")
    try:
        named = model_in(body, headers.get("content-type", ""))
    except Unreadable as error:
        raise _Refusal(400, f"{error}; {known}") from None
    headers[wire.MODEL] = b64encode(named.model.encode(errors="replace")[:256]).decode()
    if not (alias := settings.names.get(named.model)):
        raise _Refusal(404, f"no model is named `{named.model[:256]}`; {known}")
    headers[wire.ROUTE] = route_of(alias)
    if alias in settings.replicated and (conversation := conversation_in(body)):
        headers[wire.CONVERSATION] = conversation
    name, span = named.spelling(alias), named.span
    headers["content-length"] = str(len(body) - (span.stop - span.start) + len(name))
    headers.pop("expect", None)
    return [(body, 0, span.start), (name, 0, len(name)), (body, span.stop, len(body))]


def _pass_on(client: socket.socket, parts: list[_Part], holding: ExitStack, is_last: bool) -> bool:
    """Give False if it is to be sent again. `holding` is closed once it will not be."""
    with socket.socket(socket.AF_UNIX) as gateway:
        gateway.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _PIECE)
        gateway.connect(str(wire.READ))
        events = select.poll()
        events.register(client, select.POLLRDHUP)

        def is_ready(wanted: int) -> bool:
            """Wait for that, or for a reply. A client that leaves ends its request."""
            events.register(gateway, wanted | select.POLLIN)
            found = dict(events.poll())
            if client.fileno() in found:
                raise ConnectionError
            return found[gateway.fileno()] == wanted

        is_sent, deadline = False, time.monotonic() + wire.WAIT_SECONDS
        with suppress(BrokenPipeError, ConnectionResetError):
            for text, at, end in parts:
                while at < end and is_ready(select.POLLOUT):
                    at += gateway.send(text[at : min(at + _PIECE, end)], socket.MSG_DONTWAIT)
                if at < end:
                    break
            else:
                is_sent = True
        is_ready(select.POLLIN)
        try:
            piece = gateway.recv(_PIECE)
        except ConnectionResetError:
            piece = b""
        if not piece:
            # Older versions lose a refusal that comes while they are still sending the body.
            raise _Lost(not is_sent and time.monotonic() > deadline)
        if piece.startswith(b"HTTP/1.1 %d" % wire.GO_ON) and not is_last:
            return False
        holding.close()
        while piece:
            client.sendall(piece)
            is_ready(select.POLLIN)
            piece = gateway.recv(_PIECE)
        return True
