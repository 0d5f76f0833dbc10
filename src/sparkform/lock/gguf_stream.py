"""The numbers and strings of a GGUF header, read front to back and within limits."""

import struct
from typing import Any, BinaryIO

MAX_HEADER_BYTES = 128 * 2**20
MAX_STRINGS = 4 * 2**20
_CHUNK = 2**20
_LENGTH = struct.Struct("<Q")


class UnreadableModel(ValueError):
    """The file is not a GGUF model whose size can be worked out."""


class Stream:
    """Never asks for a byte past the header, since each may cost a range request."""

    def __init__(self, source: BinaryIO) -> None:
        self._source = source
        self._position = 0
        self._strings = 0

    def take(self, size: int) -> bytes:
        self._check_room(size)
        data = bytearray()
        while len(data) < size:
            chunk = self._source.read(size - len(data))
            if not chunk:
                end = self._position + len(data)
                raise UnreadableModel(f"the file is cut short: its header breaks off at byte {end}")
            data += chunk
        self._position += size
        return bytes(data)

    def numbers(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{codes}", self.take(struct.calcsize(f"<{codes}")))

    def name(self, limit: int) -> str:
        (size,) = self.numbers("Q")
        if size > limit:
            raise UnreadableModel(f"a name of {size} bytes is past the limit of {limit}")
        return self.take(size).decode(errors="replace")

    def skip(self, size: int) -> None:
        self._check_room(size)
        for start in range(0, size, _CHUNK):
            self.take(min(_CHUNK, size - start))

    def skip_strings(self, count: int) -> None:
        self._strings += count
        if self._strings > MAX_STRINGS:
            raise UnreadableModel(f"the header is past the limit of {MAX_STRINGS} strings")
        length_at = _LENGTH.unpack_from
        tail = b""
        while count:
            # Each string still to come has an 8-byte length, so that much is surely header.
            chunk = tail + self.take(min(8 * count - len(tail), _CHUNK))
            offset, last = 0, len(chunk) - 8
            while offset <= last:
                offset += 8 + length_at(chunk, offset)[0]
                count -= 1
            tail = chunk[offset:]
            self.skip(max(offset - len(chunk), 0))

    def _check_room(self, size: int) -> None:
        if self._position + size > MAX_HEADER_BYTES:
            raise UnreadableModel(f"the header is past the limit of {MAX_HEADER_BYTES >> 20} MiB")
