"""ASGI middleware that vLLM loads in its container. Its own check leaves /invocations open.

Installed units name this class by the path that agent/bundle.py gives it.
It runs on the image's Python.
"""

import hmac
import os
from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]
_OPEN = "/health", "/metrics"
_REFUSAL = b'{"error": "Unauthorized"}'


class KeyGuard:
    def __init__(self, app: Callable[[Message, object, Send], Awaitable[None]]) -> None:
        self.app, self.key = app, os.environ["VLLM_API_KEY"].encode()

    async def __call__(self, scope: Message, receive: object, send: Send) -> None:
        if scope["type"] == "lifespan" or self._admits(scope):
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            headers = [(b"content-type", b"application/json"), (b"www-authenticate", b"Bearer")]
            await send({"type": "http.response.start", "status": 401, "headers": headers})
            await send({"type": "http.response.body", "body": _REFUSAL})

    def _admits(self, scope: Message) -> bool:
        method, headers = scope.get("method"), dict(scope["headers"])
        if method in ("GET", "HEAD") and scope["path"] in _OPEN:
            return True
        # A browser asks this before it sends a key, and vLLM answers it before any route.
        if method == "OPTIONS" and {b"origin", b"access-control-request-method"} <= headers.keys():
            return True
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        return bool(key) and scheme.lower() == b"bearer" and hmac.compare_digest(key, self.key)
