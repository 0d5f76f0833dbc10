"""Word the rules that send a conversation back to the replica whose cache holds it."""

from collections.abc import Iterator

from sparkform.resources.gateway.host import wire
from sparkform.resources.gateway.host.bodies import CONVERSATION_FIELDS, Place
from sparkform.resources.gateway.host.syntax import has

# As Claude Code, Codex and OpenCode send them.
SESSION_HEADERS = (
    *("x-claude-code-session-id", "session-id", "session_id"),
    *("x-session-id", "x-session-affinity"),
)
_CHAT_PATHS = "/v1/chat/completions /chat/completions /v1/messages /v1/responses"
_IS_UNNAMED = f"converses {has('share', 'ge 0')} !{{ var(txn.conversation) -m found }}"
# HAProxy reads no JSON string that has \/, or a \u past Latin-1. Only a hash is wanted of it.
_READABLE = r"req.body,regsub(\'\\\\[u/]\',n,g)"


def by_header() -> Iterator[str]:
    yield f"acl converses path {_CHAT_PATHS}"
    yield from (_name(f"req.fhdr({header})") for header in SESSION_HEADERS)


def by_body() -> Iterator[str]:
    """As `bodies.conversation_in` does for a large one."""
    yield f"http-request set-var(req.json) {_READABLE} if {_IS_UNNAMED}"
    for place, role in CONVERSATION_FIELDS:
        yield _name(_field(place), f"{{ {_field(role)} -m str user }}" if role else "")
    yield "http-request unset-var(req.json)"
    is_named = "{ var(txn.conversation) -m found }"
    yield f"http-request set-header {wire.CONVERSATION} %[var(txn.conversation)] if {is_named}"


def as_found_before() -> str:
    return f"http-request set-var(txn.conversation) req.hdr({wire.CONVERSATION}) if {_IS_UNNAMED}"


def stick_rules() -> Iterator[str]:
    """A conversation that is new, or that was handed back, goes by the backend's `balance`."""
    yield "stick-table type string len 16 size 20k expire 24h"
    yield "stick match var(txn.conversation) unless { var(txn.resent) -m int gt 0 }"
    yield "stick store-request var(txn.conversation)"


def _name(sample: str, condition: str = "") -> str:
    hashed = f"{sample},sha2(256),bytes(0,8),hex"
    return f"http-request set-var(txn.conversation) {hashed} if {_IS_UNNAMED} {condition}"


def _field(place: Place) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
    return f"var(req.json),json_query('${path}')"
