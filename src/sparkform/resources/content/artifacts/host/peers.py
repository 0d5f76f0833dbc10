"""Hand models, builds and images to the other hosts of one run, for as long as it lasts."""

import hmac
import re
import shutil
import ssl
import subprocess
import tarfile
import tempfile
import threading
import time
import urllib.error
from collections.abc import Callable
from contextlib import suppress
from dataclasses import field, replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import IO, Any, BinaryIO

from sparkform.agent.conversion.manifests import converted_manifest
from sparkform.agent.deploy_lock import is_held_by
from sparkform.agent.docker import (
    ask_docker,
    image_id,
    inspect_image,
    save_options,
)
from sparkform.agent.jobs import Job, Progress, Status, is_running
from sparkform.agent.paths import BUILDS, DOCKER, IMAGES, RUNTIME, SCRATCH
from sparkform.agent.protocol import Data
from sparkform.agent.segments import CHUNK
from sparkform.agent.system import Failure
from sparkform.agent.web import FAULTS, Source, open_url

_STILL_COMING = 503


def signature(key: str, message: str) -> str:
    """The key itself never crosses the network."""
    return hmac.new(key.encode(), message.encode(), "sha256").hexdigest()


class Offered(Data):
    path: str
    # The job that is still making it.
    job: str | None


class Offer(Job[None]):
    """Serve `items` to the addresses in `admit`, until the run ends."""

    run_id: str
    key: str = field(repr=False)
    admit: list[str]
    items: dict[str, Offered]
    # The run's certificate and its key, as PEM.
    identity: str = field(repr=False)

    def run(self, progress: Progress) -> None:
        admit, tls = self.admit, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile("w", dir=RUNTIME) as identity:
            print(self.identity, file=identity, flush=True)
            tls.load_cert_chain(identity.name)

        class Handler(_Handler):
            offered, signing_key = self.items, self.key

        class Server(ThreadingHTTPServer):
            def verify_request(self, request: Any, client_address: Any) -> bool:
                return client_address[0] in admit

            def finish_request(self, request: Any, client_address: Any) -> None:
                # In the request's own thread, so that a slow handshake holds up no other.
                request.settimeout(Handler.timeout)
                with suppress(OSError), tls.wrap_socket(request, server_side=True) as secured:
                    super().finish_request(secured, client_address)

        with Server(("0.0.0.0", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            progress.announce(Status(doing="offering", stage="listening", port=server.server_port))
            while is_held_by(self.run_id):
                time.sleep(0.1)


class FromPeer(Data):
    """A packed build or image. It has no hash in the lock, and the run's TLS vouches for it."""

    sources: list[Source]

    def pull(self, target: Path, progress: Progress, seconds: float) -> None:
        """Try each of the peer's addresses. It may say nothing for `seconds` while it packs."""
        faults = []
        for source in self.sources:
            try:
                return _pull(replace(source, timeout=seconds), target, progress)
            except Failure as failure:
                faults.append(str(failure))
        raise Failure("; ".join(faults) or "its peer has no address that this host could reach")


class _Handler(BaseHTTPRequestHandler):
    offered: dict[str, Offered]
    signing_key: str
    timeout = 60

    def do_GET(self) -> None:
        name = self.path.removeprefix("/")
        expected = f"Bearer {signature(self.signing_key, name)}"
        given = self.headers.get("Authorization", "")
        if not hmac.compare_digest(given.encode(), expected.encode()):
            return self.send_error(403)
        if name not in self.offered:
            return self.send_error(404)
        path, job = Path(self.offered[name].path), self.offered[name].job
        if job and is_running(job):
            return self.send_error(_STILL_COMING)
        if name.startswith(f"{IMAGES}/") and image_id(name):
            return self.send_packed(partial(_save_image, name), SCRATCH)
        if not path.exists():
            return self.send_error(404)
        if path.is_file():
            with path.open("rb") as file:
                return self.send_file(file, path.stat().st_size)
        return self.send_packed(partial(_pack, path), BUILDS)

    def send_packed(self, pack: Callable[[IO[bytes]], None], scratch: Path) -> None:
        if self.headers.get("Range"):
            self.send_response(200)
            return self.end_headers()
        with tempfile.TemporaryFile(dir=scratch) as packed:
            pack(packed)
            return self.send_file(packed, packed.tell())

    def send_file(self, file: BinaryIO, size: int) -> None:
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start = min(int(wanted[1]), size) if wanted else 0
        end = min(int(wanted[2]) + 1, size) if wanted and wanted[2] else size
        self.send_response(206 if wanted else 200)
        self.send_header("Content-Length", str(max(end - start, 0)))
        self.end_headers()
        file.seek(start)
        while file.tell() < end and (chunk := file.read(min(CHUNK, end - file.tell()))):
            self.connection.sendall(chunk)


def _pack(folder: Path, target: IO[bytes]) -> None:
    """Leave out the owner's own files, which the other host would take for sparkform's."""
    manifest = converted_manifest(folder)
    with tarfile.open(fileobj=target, mode="w") as archive:
        for name in manifest.files if manifest else ():
            archive.add(folder / name, arcname=name, recursive=False)


def _save_image(tag: str, target: IO[bytes]) -> None:
    options = save_options(ask_docker("/version"), inspect_image(tag))
    subprocess.run([DOCKER, "save", *options, tag], stdout=target, check=True)
    target.seek(0, 2)


def await_peer(source: Source, progress: Progress) -> None:
    """Return once the peer has the item. Its own job bounds the wait."""
    while True:
        try:
            return open_url(replace(source, timeout=5), 0, 1).close()
        except FAULTS as error:
            if not isinstance(error, urllib.error.HTTPError) or error.code != _STILL_COMING:
                raise Failure(f"{source.label} cannot supply it: {error}") from None
        progress(f"waiting for {source.label}")
        time.sleep(0.5)


def _pull(source: Source, target: Path, progress: Progress) -> None:
    await_peer(source, progress)
    progress(f"copying from {source.label}")
    with target.open("wb") as packed:
        try:
            with open_url(source) as response:
                shutil.copyfileobj(response, packed)
        except FAULTS as error:
            raise Failure(f"{source.label} broke off: {error}") from None
    if response.length:
        raise Failure(f"{source.label} broke off, with {response.length} bytes to go")
