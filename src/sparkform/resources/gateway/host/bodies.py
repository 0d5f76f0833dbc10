"""Find a field in a request's body, with no more memory than that field takes."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from functools import cache
from hashlib import sha256
from itertools import islice
from mmap import mmap
from typing import NamedTuple

Body = bytes | mmap
Place = tuple[str | int, ...]

# The first of these that has text names a conversation, if the role beside it is the user's.
# A system and a developer message may come before the first user's.
CONVERSATION_FIELDS: list[tuple[Place, Place]] = [
    (("prompt_cache_key",), ()),
    *(
        ((key, number, "content", *part), (key, number, "role"))
        for key in ("messages", "input")
        for number in range(3)
        # The parts come first, since HAProxy 2.9 and later take a whole list for text.
        for part in ((0, "text"), (1, "text"), ())
    ),
    (("input",), ()),
]
_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_NESTING = re.compile(rb"%s|([\[{])|([\]}])" % _STRING, re.DOTALL)
_SCALAR = re.compile(rb"%s|[\w.+-]++" % _STRING, re.DOTALL)
_KEY = re.compile(rb"\s*+(%s)\s*+:" % _STRING, re.DOTALL)
_SPACE, _START = re.compile(rb"\s*+"), re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?={)")
_AFTER = re.compile(rb"\s*+(?:(,)|[\]}])")
_FORM_FIELD = re.compile(rb'(?im)^content-disposition:.*;\s*name=(model|"model")\s*(;|$)')
# No name is longer, in any spelling; nor is any text that HAProxy reads itself.
_NAME_BYTES, _TEXT_BYTES = 2**11, 2**17


class Unreadable(Exception):
    """Says, for the client, why a body names no model."""


class Named(NamedTuple):
    model: str
    # Where that stands in the body.
    span: slice
    is_json: bool

    def spelling(self, name: str) -> bytes:
        return (json.dumps(name) if self.is_json else name).encode()


def model_in(body: Body, content_type: str) -> Named:
    (header := Message())["content-type"] = content_type
    if header.get_content_type() == "multipart/form-data":
        return _in_form(body, header.get_boundary("").encode("latin-1"))
    span = next((span for key, span in _inside(body, _start(body)) if key == "model"), None)
    if not span:
        raise Unreadable("the body has no `model`")
    if not isinstance(name := _short(body, span), str):
        raise Unreadable("`model` is not a model's name")
    return Named(name, span, True)


def conversation_in(body: Body) -> str:
    """Give the hash that HAProxy gives a small body, since a conversation grows from one."""
    wanted = {step for place, _ in CONVERSATION_FIELDS for step in place} | {"role"}

    @cache
    def parts(start: int) -> dict[str | int, slice]:
        return {key: span for key, span in islice(_inside(body, start), 100) if key in wanted}

    def find(place: Place) -> slice | None:
        span: slice | None = slice(_start(body), None)
        for step in place:
            span = span and parts(span.start).get(step)
        return span

    with suppress(Unreadable, ValueError):
        for place, role in CONVERSATION_FIELDS:
            is_users = not role or ((span := find(role)) and _short(body, span) == "user")
            if is_users and (span := find(place)) and body[span.start] == ord('"'):
                if span.stop - span.start > _TEXT_BYTES:
                    return sha256(memoryview(body)[span]).hexdigest()[:16].upper()
                text = json.loads(re.sub(rb"\\[u/]", b"n", body[span]))
                return sha256(text.encode()).hexdigest()[:16].upper()
    return ""


def _start(body: Body) -> int:
    if not (start := _START.match(body)):
        raise Unreadable("the body is not a JSON object in UTF-8, nor a multipart form")
    return start.end()


def _inside(body: Body, at: int) -> Iterator[tuple[object, slice]]:
    """Give the keys or indexes of the object or array at this place, and where each value is."""
    opening, at, index = body[at : at + 1], at + 1, 0
    if opening not in (b"{", b"[") or ((end := _AFTER.match(body, at)) and not end[1]):
        return
    while True:
        key: object = index
        if opening == b"{":
            found = _expect(_KEY, body, at)
            key, at = str(_short(body, slice(*found.span(1)))), found.end()
        at = _expect(_SPACE, body, at).end()
        yield key, (span := slice(at, _end_of_value(body, at)))
        if not (after := _expect(_AFTER, body, span.stop))[1]:
            return
        at, index = after.end(), index + 1


def _end_of_value(body: Body, at: int) -> int:
    if body[at : at + 1] not in (b"{", b"["):
        return _expect(_SCALAR, body, at).end()
    depth = 0
    for token in _NESTING.finditer(body, at):
        depth += {1: 1, 2: -1, None: 0}[token.lastindex]
        if not depth:
            return token.end()
    raise Unreadable("the body is not valid JSON: it ends too soon")


def _expect(pattern: re.Pattern[bytes], body: Body, at: int) -> re.Match[bytes]:
    if not (found := pattern.match(body, at)):
        raise Unreadable(f"the body is not valid JSON at byte {at}")
    return found


def _short(body: Body, span: slice) -> object:
    """Give None for a value that is too long to be a name."""
    try:
        return json.loads(body[span].decode()) if span.stop - span.start < _NAME_BYTES else None
    except (ValueError, RecursionError):
        raise Unreadable(f"the body is not valid JSON at byte {span.start}") from None


def _in_form(body: Body, boundary: bytes) -> Named:
    mark = b"\r\n--" + boundary
    at = body.find(mark[2:], 0)
    while at >= 0 and (start := body.find(b"\r\n\r\n", at) + 4) > at:
        headers, at = body[at : min(start, at + _NAME_BYTES)], body.find(mark, start)
        if _FORM_FIELD.search(headers) and 0 <= at - start < _NAME_BYTES:
            return Named(body[start:at].decode(errors="replace"), slice(start, at), False)
    raise Unreadable("the form has no field `model`")
