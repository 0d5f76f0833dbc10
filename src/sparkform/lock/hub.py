"""Pin a model on a Hugging Face Hub, reading no more of its files than their headers."""

import http.client
import io
import json
import os
import time
import urllib.error
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar, cast
from urllib.parse import quote, urlsplit

from sparkform.agent.download import Source, open_url, retry_after
from sparkform.lock.gguf_header import read_shape
from sparkform.lock.gguf_stream import UnreadableModel
from sparkform.lock.pins import FilePin, ModelPin, Part, check_file_name
from sparkform.lock.selection import quant_sizes, select
from sparkform.lock.unreachable import Unreachable
from sparkform.spec import Hub, Model
from sparkform.spec.problems import Invalid

T = TypeVar("T")
_ATTEMPTS = 4


class HubUnavailable(Unreachable):
    """The Hub gave no answer, or asked for patience too often."""


def endpoint_of(hub: Hub) -> str:
    return hub.endpoint or os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")


def token_of(hub: Hub) -> str | None:
    if hub.token:
        return hub.token.reveal_token()
    from huggingface_hub import get_token

    return get_token()


def file_source(hub: Hub, repo: str, commit: str, name: str) -> Source:
    """A file's place on the Hub, in the form that downloads take."""
    url = f"{endpoint_of(hub)}/{repo}/resolve/{commit}/{quote(name)}"
    return Source(url, str(urlsplit(url).hostname), token_of(hub))


def pin_hub_model(model: Model, part: Part, hub: Hub, commit: str | None = None) -> ModelPin:
    """`commit` overrides the model's revision."""
    from huggingface_hub import HfApi, RepoFile

    api, repo = HfApi(endpoint=endpoint_of(hub), token=token_of(hub) or False), str(model.repo)
    revision = commit or model.revision
    commit = str(_ask(model, hub, lambda: api.model_info(repo, revision=revision, timeout=30).sha))
    tree = _ask(model, hub, lambda: list(api.list_repo_tree(repo, revision=commit, recursive=True)))
    listing = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
    files = []
    for name in select(model, part, listing):
        try:
            check_file_name(name)
        except ValueError as error:
            raise Invalid(f"in {repo}, {error}", "use another repository") from None
        entry = listing[name]
        digest = entry.lfs.sha256 if entry.lfs else entry.blob_id
        files.append(FilePin(name=name, size=entry.size, digest=digest))
    if part == "snapshot":
        return ModelPin(commit=commit, files=tuple(files))
    quants = quant_sizes({name: entry.size for name, entry in listing.items()})
    pin = ModelPin(commit=commit, files=tuple(files), quants=quants if part == "gguf" else {})

    def shards() -> list[BinaryIO]:
        remote = (_RemoteFile(file_source(hub, repo, commit, f.name), f.size) for f in files)
        return [cast(BinaryIO, io.BufferedReader(file, 2**16)) for file in remote]

    return _ask(model, hub, lambda: with_shape(pin, shards()))


def with_shape(pin: ModelPin, shards: list[BinaryIO]) -> ModelPin:
    try:
        return pin.model_copy(update={"shape": read_shape(shards)})
    except UnreadableModel as error:
        return pin.model_copy(update={"unreadable": str(error)})


def _ask(model: Model, hub: Hub, question: Callable[[], T]) -> T:
    from httpx2 import HTTPError
    from huggingface_hub.errors import HfHubHTTPError

    pause = 0
    for attempt in range(_ATTEMPTS):
        time.sleep(pause)
        pause = 2**attempt
        try:
            return question()
        except HfHubHTTPError as error:
            cause = _judge(model, hub, error.response.status_code, error.response.headers)
            pause = retry_after(error.response.headers) or pause
        except urllib.error.HTTPError as error:
            cause = _judge(model, hub, error.code, error.headers)
            pause = retry_after(error.headers) or pause
        except (HTTPError, OSError, http.client.HTTPException) as error:
            cause = str(error) or type(error).__name__
        except json.JSONDecodeError:
            cause = "its reply is not a Hub's"
    cause = f"{urlsplit(endpoint_of(hub)).hostname} did not answer for {model.repo}: {cause}"
    raise HubUnavailable(cause, "check the controller's network and `hub.endpoint`, then rerun")


def _judge(model: Model, hub: Hub, status: int, headers: Any) -> str:
    """Mirrors do not type their errors, so without a code the status decides."""
    code = headers.get("X-Error-Code")
    if code == "GatedRepo":
        fix = f"accept its terms on the Hub, and {_token_advice(hub)}"
        raise Invalid(f"{model.repo} is gated", fix)
    if code == "RevisionNotFound":
        raise Invalid(f"{model.repo} has no revision {model.revision}", "check `revision`")
    if status in (401, 403, 404):
        cause = f"{model.repo} does not exist at {model.revision}, or is private (HTTP {status})"
        raise Invalid(cause, f"check the name, or {_token_advice(hub)}")
    return f"HTTP {status}"


def _token_advice(hub: Hub) -> str:
    if hub.token is None:
        return "set `hub: {token: {env: HF_TOKEN}}` to a token that may read it"
    state = "" if token_of(hub) else ", which is unset"
    return f"put a token that may read it in {hub.token}{state}"


class _RemoteFile(io.RawIOBase):
    """Reads front to back, in ranges that double, so a long header takes few requests."""

    def __init__(self, source: Source, size: int) -> None:
        self._source, self._size = source, size
        self._fetched, self._chunk = 0, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (count := self._chunk.readinto(buffer)) or self._fetched >= self._size:
            return count
        start, end = self._fetched, min(self._size, max(2 * self._fetched, 2**20))
        with open_url(self._source, start, end) as response:
            if response.status != 206:
                response.read(start)
            content = response.read(end - start)
        if len(content) < end - start:
            raise ConnectionError("the connection closed early")
        self._fetched, self._chunk = end, io.BytesIO(content)
        return self._chunk.readinto(buffer)
