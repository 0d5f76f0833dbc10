"""Pin a model on a Hugging Face Hub, reading no more of its weights than their headers."""

import io
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from sparkform.agent.address import Address
from sparkform.agent.web import is_transient
from sparkform.lock.gguf_header import read_shape
from sparkform.lock.gguf_names import by_quant, quant_sizes
from sparkform.lock.gguf_stream import UnreadableModel
from sparkform.lock.hub_access import (
    NoRevision,
    aloud,
    ask,
    endpoint_of,
    file_source,
    gated,
    token_of,
)
from sparkform.lock.pins import DIGEST, FilePin, ModelPin, Part, check_file_name, plain_part
from sparkform.lock.selection import passed_over, select
from sparkform.lock.snapshots import LARGEST_JSON, as_object, code_elsewhere
from sparkform.spec import Hub, Model
from sparkform.spec.problems import Invalid

if TYPE_CHECKING:
    from huggingface_hub import HfApi, RepoFile

_FIRST_RANGE, _AT_ONCE = 2**20, 8


def pin_hub_model(model: Model, part: Part, hub: Hub, commit: str | None = None) -> ModelPin:
    """`commit` is the one that its repository is pinned at already."""
    return _pin(model, part, hub, *_listing(model, hub, commit))


def pin_quants(model: Model, hub: Hub) -> dict[Model, ModelPin]:
    """Pin each GGUF model of a repository, or the one that `model` names."""
    commit, listing = _listing(model, hub, None)
    models = [model]
    if not (model.quant or model.files) and (quants := by_quant(listing, "gguf")):
        choices = (
            [{"files": (name,)} for name in names] if names[1:] else [{"quant": quant}]
            for quant, names in quants.items()
        )
        models = [model.model_copy(update=choice) for some in choices for choice in some]
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        pins = threads.map(lambda one: _pin(one, "gguf", hub, commit, listing), models)
        return dict(zip(models, pins, strict=True))


def _pin(
    model: Model, part: Part, hub: Hub, commit: str, listing: Mapping[str, "RepoFile"]
) -> ModelPin:
    sizes = {name: entry.size for name, entry in listing.items()}

    def opened(name: str) -> BinaryIO:
        address = Address(file_source(hub, str(model.repo), commit, name), name, aloud)
        return cast(BinaryIO, io.BufferedReader(_RemoteFile(address, sizes[name]), 2**16))

    def read(name: str) -> Mapping[str, object]:
        if not 0 < sizes.get(name, 0) <= LARGEST_JSON:
            return {}
        return as_object(ask(model, hub, lambda: opened(name).read()))

    names = select(model, part, listing, read)
    files = tuple(_file_pin(model, hub, listing[name]) for name in names)
    pin = ModelPin(commit=commit, files=files, passed_over=passed_over(part, listing, names))
    if plain_part(part) == "snapshot":
        return pin.model_copy(update={"code_from": code_elsewhere(read, model.repo)})
    if part == "gguf":
        pin = pin.model_copy(update={"quants": quant_sizes(sizes)})
    return ask(model, hub, lambda: with_shape(pin, list(map(opened, names))))


def read_config(model: Model, hub: Hub, commit: str) -> Mapping[str, object]:
    address = Address(
        file_source(hub, str(model.repo), commit, "config.json"), "config.json", aloud
    )

    def read() -> bytes:
        with address.open_at_source(0, LARGEST_JSON) as response:
            return response.read(LARGEST_JSON)

    return as_object(ask(model, hub, read))


def with_shape(pin: ModelPin, shards: list[BinaryIO]) -> ModelPin:
    try:
        return pin.model_copy(update={"shape": read_shape(shards)})
    except UnreadableModel as error:
        return pin.model_copy(update={"unreadable": str(error)})


def _listing(model: Model, hub: Hub, pinned: str | None) -> tuple[str, dict[str, "RepoFile"]]:
    from huggingface_hub import HfApi, RepoFile

    api, repo = HfApi(endpoint=endpoint_of(hub), token=token_of(hub) or False), str(model.repo)
    describe = partial(api.model_info, repo, revision=pinned or model.revision, timeout=30)
    try:
        info = ask(model, hub, describe)
    except NoRevision:
        if pinned in (None, model.revision):
            raise
        cause = f"{repo} no longer has the commit {pinned}, which the lock pins"
        raise Invalid(cause, f"run `sparkform lock --upgrade {repo}`") from None
    if info.gated and not ask(model, hub, partial(_may_read, api, repo)):
        raise gated(model, hub)
    tree = partial(api.list_repo_tree, repo, revision=info.sha, recursive=True)
    # The library tries each page again by itself, and says when it waits.
    entries = ask(model, hub, lambda: list(tree()), attempts=1)
    return str(info.sha), {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}


def _may_read(api: "HfApi", repo: str) -> bool:
    """Anyone may list a gated repository."""
    from huggingface_hub.errors import HfHubHTTPError

    try:
        api.auth_check(repo)
    except HfHubHTTPError as error:
        if is_transient(error.response.status_code):
            raise
        # A mirror may lack this route.
        return error.response.status_code not in (401, 403)
    return True


def _file_pin(model: Model, hub: Hub, entry: "RepoFile") -> FilePin:
    try:
        check_file_name(entry.path)
    except ValueError as error:
        raise Invalid(f"in {model.repo}, {error}", "use another repository") from None
    digest = str(entry.lfs.sha256 if entry.lfs else entry.blob_id)
    # The Hub shows asterisks in place of a hash to those who may not read the file.
    if set(digest) == {"*"}:
        raise gated(model, hub)
    if not re.fullmatch(DIGEST, digest):
        raise Invalid(f"{model.repo} lists no hash for {entry.path}", "check `hub.endpoint`")
    return FilePin(name=entry.path, size=entry.size, digest=digest)


class _RemoteFile(io.RawIOBase):
    """Reads front to back, in ranges that double, so a long header takes few requests."""

    def __init__(self, address: Address, size: int) -> None:
        self._size = size
        self._open = address.open if size > _FIRST_RANGE else address.open_at_source
        self._fetched, self._chunk = 0, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (count := self._chunk.readinto(buffer)) or self._fetched >= self._size:
            return count
        start, end = self._fetched, min(self._size, max(2 * self._fetched, _FIRST_RANGE))
        with self._open(start, end) as response:
            if response.status != 206:
                response.read(start)
            content = response.read(end - start)
        if len(content) < end - start:
            raise ConnectionError("the connection closed early")
        self._fetched, self._chunk = end, io.BytesIO(content)
        return self._chunk.readinto(buffer)
