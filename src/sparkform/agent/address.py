"""Where a file's ranges are asked for, while its signed address and its token come and go.

The Hub limits requests, and its storage does not. It signs the address of its storage for the range
that was asked for, so only an address that was asked for with no range serves them all.
"""

import http.client
import threading
from dataclasses import replace
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit

from sparkform.agent.backoff import Backoff, GaveUp, Sleep
from sparkform.agent.registry import with_token
from sparkform.agent.web import FAULTS, Source, is_from_storage, is_transient, open_url, same_origin

_MOST_REDIRECTS = 10
# So many addresses in a row that serve nothing show a mirror that signs them for HEAD alone.
_MOST_UNPROVEN = 2


class Address:
    """Shared by a file's connections. One of them asks the source, and the others wait for it."""

    def __init__(self, source: Source, name: str, sleep: Sleep) -> None:
        self.source, self._name, self._sleep = source, name, sleep
        self._storage: Source | None = None
        self._unproven = 0
        self._failure: GaveUp | None = None
        self._asking = threading.Lock()

    def open(self, start: int, end: int | None) -> http.client.HTTPResponse:
        """Ask its storage for a range."""
        while (storage := self._located()) is not self.source:
            try:
                response = open_url(storage, start, end)
            except HTTPError as error:
                if is_transient(error.code):
                    raise
                self.forget(storage)
            else:
                self._unproven = 0
                return response
        return self.open_at_source(start, end)

    def open_at_source(self, start: int, end: int | None) -> http.client.HTTPResponse:
        """Ask the source for a range, and follow it."""
        try:
            return open_url(self.source, start, end)
        except HTTPError as error:
            if error.code != 401 or not self.source.scope or is_from_storage(self.source, error):
                raise
        self.source = with_token(self.source)
        return open_url(self.source, start, end)

    def forget(self, storage: Source | None = None) -> None:
        """Have the source asked again; with `storage`, unless another connection has done so."""
        with self._asking:
            if storage is None or storage is self._storage:
                self._storage = None

    def _located(self) -> Source:
        with self._asking:
            backoff = Backoff(self.source, self._sleep)
            while not self._storage:
                if self._failure:
                    raise self._failure
                try:
                    is_hopeless = self._unproven >= _MOST_UNPROVEN
                    self._storage = self.source if is_hopeless else _locate(self.source)
                    self._unproven += 1
                except FAULTS as error:
                    try:
                        backoff.wait_or_give_up(error, self._name)
                    except GaveUp as failure:
                        self._failure = failure
            return self._storage


def _locate(source: Source) -> Source:
    """Give where it leads; or the source itself, if it leads nowhere or will not say."""
    asked = source
    for _ in range(_MOST_REDIRECTS):
        try:
            open_url(asked, method="HEAD").close()
            break
        except HTTPError as reply:
            if is_transient(reply.code) and reply.code != http.client.NOT_IMPLEMENTED:
                raise
            if reply.code // 100 != 3 or "Location" not in reply.headers:
                break
            url = urljoin(asked.url, reply.headers["Location"])
        if same_origin(url, asked.url):
            asked = replace(asked, url=url)
        elif urlsplit(url).scheme in ("http", "https"):
            # A mirror may pass the same request on to the Hub.
            is_passed_on = urlsplit(url).path == urlsplit(asked.url).path
            asked = replace(source, url=url, token=None, headers={})
            if not is_passed_on:
                return asked
        else:
            break
    return source
