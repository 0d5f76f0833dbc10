"""One HTTP request, and what its failure means. The controller uses this too."""

import http.client
import ssl
import sys
import urllib.request
from dataclasses import field
from typing import IO
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

from sparkform.agent.protocol import Data
from sparkform.agent.segments import CONNECTIONS

STALL_SECONDS = 30
ATTEMPTS = 6
# All that a request or its reply can raise.
FAULTS = OSError, http.client.HTTPException


class Source(Data):
    url: str
    label: str = ""
    token: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    proxy: str | None = field(default=None, repr=False)
    # A peer is reached with no proxy, and may still be fetching the file itself.
    is_peer: bool = False
    # The one certificate that it may show, in the place of the system's authorities.
    trusted: str = field(default="", repr=False)
    connections: int = CONNECTIONS
    attempts: int = ATTEMPTS
    timeout: float = STALL_SECONDS
    # The cure for each status that it may answer with.
    advice: dict[int, str] = field(default_factory=dict)
    # What a registry's token is asked for, and the USER:PASSWORD to ask with, in base64.
    scope: str | None = None
    login: str | None = field(default=None, repr=False)


class _Redirects(urllib.request.HTTPRedirectHandler):
    """A token is for the Hub alone, and not for the storage that it redirects to."""

    def __init__(self, url: str) -> None:
        self.reached = url

    def redirect_request(
        self,
        req: urllib.request.Request,
        fp: IO[bytes],
        code: int,
        msg: str,
        headers: http.client.HTTPMessage,
        newurl: str,
    ) -> urllib.request.Request | None:
        if req.get_method() == "HEAD":
            return None
        onward = super().redirect_request(req, fp, code, msg, headers, newurl)
        if onward and not same_origin(onward.full_url, req.full_url):
            onward.remove_header("Authorization")
        self.reached = newurl
        return onward


def open_url(
    source: Source, start: int = 0, end: int | None = None, method: str = "GET"
) -> http.client.HTTPResponse:
    """A HEAD follows no redirect. An error's `filename` is the address that failed."""
    headers = {"User-Agent": "sparkform"} | source.headers
    if source.token:
        headers["Authorization"] = f"Bearer {source.token}"
    if start or end:
        headers["Range"] = f"bytes={start}-{end - 1 if end else ''}"
    proxies = {"http": source.proxy, "https": source.proxy} if source.proxy else None
    proxying = urllib.request.ProxyHandler({} if source.is_peer else proxies)
    request = urllib.request.Request(source.url, headers=headers, method=method)
    pinning = [urllib.request.HTTPSHandler(context=_trusting(source))] if source.trusted else []
    opener = urllib.request.build_opener(proxying, *pinning, redirects := _Redirects(source.url))
    try:
        response: http.client.HTTPResponse = opener.open(request, timeout=source.timeout)
    except URLError as error:
        error.filename = redirects.reached
        raise
    return response


def _trusting(source: Source) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # It names no host, since a peer is reached at any of its addresses.
    context.check_hostname = False
    context.load_verify_locations(cadata=source.trusted)
    return context


def same_origin(url: str, other: str) -> bool:
    return urlsplit(url)[:2] == urlsplit(other)[:2]


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


def is_final(error: Exception) -> bool:
    """Whether asking again would be in vain."""
    if isinstance(error, HTTPError):
        return not is_transient(error.code)
    return _is_untrusted(error)


def is_from_storage(source: Source, error: Exception) -> bool:
    """Whether it came from where the source redirects to."""
    return isinstance(error, URLError) and not same_origin(error.filename or source.url, source.url)


def explain(source: Source, error: Exception) -> tuple[str, str | None]:
    """Give its cause, and the cure if there is evidence for one."""
    status = error.code if isinstance(error, HTTPError) else 0
    cause = f"HTTP {status}" if status else str(getattr(error, "reason", error)) or repr(error)
    # The rest of a signed address is a secret.
    host = urlsplit(getattr(error, "filename", None) or source.url).hostname
    if is_stored := is_from_storage(source, error):
        cause += f", at its storage {host}"
    if _is_untrusted(error):
        return cause, _trust_advice()
    if "Tunnel connection failed: 403" in cause or (is_stored and source.proxy and status == 403):
        return cause, f"check that the proxy allows {host}"
    # Storage knows nothing of the token.
    return cause, None if is_stored and status != 404 else source.advice.get(status)


def _is_untrusted(error: Exception) -> bool:
    return isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError)


def _trust_advice() -> str:
    if sys.platform == "darwin":
        return (
            "Python does not use the macOS keychain: run the `Install Certificates.command` that "
            "came with it, or name a file of trusted certificates in SSL_CERT_FILE"
        )
    return "check the clock; if it is your network's certificate, add its CA to the system's store"
