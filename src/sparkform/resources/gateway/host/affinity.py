"""Word the rules that send a conversation back to the replica whose cache holds it."""

from collections.abc import Iterator

# As Claude Code, Codex and OpenCode send them.
SESSION_HEADERS = (
    *("x-claude-code-session-id", "session-id", "session_id"),
    *("x-session-id", "x-session-affinity"),
)
_CHAT_PATHS = "/v1/chat/completions /v1/messages /v1/responses"
# A system and a developer message may come before the first user's.
_FIRST_MESSAGES = 3
_TEXTS = "content", "content[0].text", "content[1].text"
# HAProxy reads no JSON string that has \/, or a \u past Latin-1. Only a hash is wanted of it.
_READABLE = r"req.body,regsub(\'\\\\[u/]\',\'\\n\',g)"


def naming(is_replicated: str) -> Iterator[str]:
    """Name a request's conversation, by its client's word or else by its first user message."""
    yield f"acl converses path {_CHAT_PATHS}"
    is_open = f"converses {is_replicated} !{{ var(txn.conversation) -m found }}"

    def name(sample: str, condition: str = "") -> str:
        hashed = f"{sample},sha2(256),bytes(0,8),hex"
        return f"http-request set-var(txn.conversation) {hashed} if {is_open} {condition}"

    def field(path: str) -> str:
        return f"var(req.json),json_query('$.{path}')"

    yield from (name(f"req.fhdr({header})") for header in SESSION_HEADERS)
    yield f"http-request set-var(req.json) {_READABLE} if {is_open}"
    yield name(field("prompt_cache_key"))
    for message in (f"{key}[{n}]" for key in ("messages", "input") for n in range(_FIRST_MESSAGES)):
        is_users = f"{{ {field(f'{message}.role')} -m str user }}"
        yield from (name(field(f"{message}.{text}"), is_users) for text in _TEXTS)
    yield name(field("input"))
    yield "http-request unset-var(req.json)"


def sticking() -> Iterator[str]:
    """A conversation that is new, or whose replica is down, goes by the backend's `balance`."""
    yield "stick-table type string len 16 size 20k expire 24h"
    yield "stick on var(txn.conversation)"
