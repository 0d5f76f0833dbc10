"""What HAProxy and the programs beside it say to each other."""

import json
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import BufferedReader
from itertools import takewhile

from sparkform.agent.paths import AGENT, GATEWAY

# systemd listens on these, and starts the program of that name.
HOLD, READER, METRICS = GATEWAY / "door", GATEWAY / "reader", GATEWAY / "metrics"
# Where the reader gives a request back to HAProxy, and what it must know of the routes.
READ, READER_SETTINGS = GATEWAY / "read", GATEWAY / "reader.json"

# HAProxy removes such headers from what a client sends, and from what an engine gets.
OWN = "x-sparkform-"
ROUTE, KEY, LANE, CONVERSATION = (OWN + name for name in ("route", "key", "lane", "conversation"))
# The name that the client asked for, in base64.
MODEL = OWN + "model"
# How often the reader has sent this request before.
RESENT = OWN + "resent"
# A request that has this header is handed back, and not held, if it cannot be served at once.
HAND_BACK = OWN + "hand-back"
# Engines send neither status. They say: try again now; it was refused here, so ask another replica.
GO_ON, REFUSED = 425, 408
MOST_TRIES, RETRY_SECONDS, WAIT_SECONDS = 21, 10, 600

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def error_json(status: int, message: str) -> str:
    """In a form that the clients of OpenAI and of Anthropic both show."""
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return json.dumps(
        {"type": "error", "error": {"type": kind, "message": message, "code": status}}
    )


def too_large(max_body: int) -> str:
    return f"a request may have up to {max_body} bytes, which the gateway's `max_body` sets"


def no_slot(model: str) -> str:
    return f"{model} had no free slot within {WAIT_SECONDS} s"


def host_lost(model: str) -> str:
    return f"the host that served {model} stopped answering"


def activated() -> socket.socket:
    """Give the socket that systemd has started this program for."""
    return socket.socket(fileno=3)


def serve(listener: socket.socket, attend: Callable[[socket.socket], None], linger: float) -> None:
    """Attend to each connection in a thread. End once no thread is left, and none has come for
    `linger` seconds or the agent has been replaced."""

    def own(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            attend(connection)

    def is_due_to_end() -> bool:
        return time.monotonic() - last > linger or _agent_stamp() != agent

    agent, last = _agent_stamp(), time.monotonic()
    listener.settimeout(1)
    while threading.active_count() > 1 or not is_due_to_end():
        with suppress(TimeoutError):
            threading.Thread(target=own, args=[listener.accept()[0]]).start()
            last = time.monotonic()


def _agent_stamp() -> int:
    return AGENT.stat().st_mtime_ns if AGENT.exists() else 0


def read_head(stream: BufferedReader) -> tuple[str, dict[str, str]]:
    """Give a request's first line and headers. HAProxy has checked them, and lowered the names."""
    first, *lines = [*takewhile(bool, (line.decode("latin-1").strip() for line in stream))] or [""]
    return first, {name: value.strip() for name, _, value in (x.partition(":") for x in lines)}


def head(first_line: str, headers: Mapping[str, object]) -> bytes:
    lines = first_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""
    return "\r\n".join(lines).encode("latin-1")


def reply(
    connection: socket.socket, status: int, text: str, headers: Mapping[str, object] = {}
) -> None:
    about = {"content-type": "application/json", "content-length": len(body := text.encode())}
    about |= {"retry-after": RETRY_SECONDS} if status in (REFUSED, 429, 503) else {}
    with suppress(OSError):
        connection.sendall(head(f"HTTP/1.1 {status} ", {**about, **headers}) + body)
        connection.shutdown(socket.SHUT_WR)
