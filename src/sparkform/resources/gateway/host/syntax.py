"""Words and phrases of HAProxy's configuration."""

import re
from collections.abc import Iterator

from sparkform.agent.paths import GATEWAY
from sparkform.resources.gateway.host import wire

USER = "haproxy"
# In a refusal, this stands for the model that was asked for.
ASKED = "`%[var(txn.alias),json(utf8s)]`"
# What one stage has learnt of a request travels to the next in headers.
_CARRIED = {"route": wire.ROUTE, "who": wire.KEY}


def word(text: object) -> str:
    """Keep any text one word, in which HAProxy reads nothing."""
    raw = str(text).encode()
    return re.sub(rb"[^\w./:-]", lambda found: b"\\x%02x" % ord(found[0]), raw).decode()


def has(kind: str, servers: str = "gt 0") -> str:
    """Whether the request's backend of that kind has so many servers ready."""
    return f"{{ str({kind}_),concat(,txn.route),nbsrv {servers} }}"


def answer(status: int, text: str) -> str:
    """`text` is JSON as a log format, in which %[...] is a live value and %% a percent sign."""
    return f"status {status} content-type application/json lf-string {word(text)}"


def refusal(status: int, message: str) -> str:
    later = f" hdr retry-after {wire.RETRY_SECONDS}" if status in (429, 503) else ""
    return answer(status, wire.error_json(status, message)) + later


def refuse(status: int, message: str, condition: str) -> str:
    return f"http-request return {refusal(status, message)} if {condition}"


def address_of(stage: str) -> str:
    return f"unix@{word(GATEWAY / stage)}"


def stage(name: str) -> Iterator[str]:
    """Start a frontend by which HAProxy passes requests to itself."""
    yield from (f"frontend {name}", f"bind {address_of(name)} mode 600 user {USER}")
    yield from variables_from_headers()


def headers_from_variables() -> Iterator[str]:
    yield from (f"http-request set-header {h} %[var(txn.{n})]" for n, h in _CARRIED.items())


def variables_from_headers() -> Iterator[str]:
    yield from (f"http-request set-var(txn.{n}) req.fhdr({h})" for n, h in _CARRIED.items())
    yield f"http-request set-var(txn.alias) req.fhdr({wire.MODEL}),b64dec"


def health_check(path: str, headers: str = "") -> Iterator[str]:
    yield "option httpchk"
    yield f"http-check send meth GET uri {word(path)} ver HTTP/1.1 hdr host localhost {headers}"
