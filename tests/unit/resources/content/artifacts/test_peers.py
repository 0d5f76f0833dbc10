import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from queue import Queue
from threading import Event
from types import SimpleNamespace

import pytest

from sparkform.agent import paths
from sparkform.agent.manifests import Manifest, listed, write_manifest
from sparkform.agent.system import Failure
from sparkform.agent.web import open_url
from sparkform.fleet.certificates import one_time_identity
from sparkform.resources.content.artifacts.host import peers
from sparkform.resources.content.artifacts.plan import Supplier


@pytest.mark.parametrize("is_listed", [True, False], ids=["format 2", "format 1"])
def test_a_copy_of_a_build_leaves_the_owners_files_behind(root, is_listed):
    (build := paths.BUILDS / ("a" * 16)).joinpath("bin").mkdir(parents=True)
    for name in ("bin/llama-server", "bin/mine.sh", "mine.gguf"):
        (build / name).write_text("text")
    files = {"bin/llama-server": listed(build / "bin/llama-server")} if is_listed else {}
    details = {"flags": {}, "rpc_server": None, "version": "", "sizes": {"llama-server": 4}}
    write_manifest(build, Manifest("build", build.name if is_listed else "", files), **details)
    peers._pack(build, packed := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(packed.getvalue())) as archive:
        assert archive.getnames() == ["bin/llama-server"]


@pytest.fixture
def offered(root, tmp_path, monkeypatch):
    """The source of a file that is offered on loopback."""
    peers.RUNTIME.mkdir(parents=True)
    (tmp_path / "model").write_text("private weights")
    items, (certificate, key) = {"m": peers.Offered(f"{tmp_path}/model", None)}, one_time_identity()
    offer = peers.Offer("job", "peers", "run", "key", ["127.0.0.1"], items, certificate + key)
    ended, servers = Event(), Queue()

    class OnLoopback(peers.ThreadingHTTPServer):
        def __init__(self, address, handler):
            super().__init__(("127.0.0.1", 0), handler)
            servers.put(self)

    monkeypatch.setattr(peers, "ThreadingHTTPServer", OnLoopback)
    monkeypatch.setattr(peers, "is_held_by", lambda run: not ended.is_set())
    with ThreadPoolExecutor() as pool:
        pool.submit(offer.run, SimpleNamespace(announce=lambda status: None))
        server = servers.get(timeout=30)
        yield Supplier("a", ["127.0.0.1"], server.server_port, "key", certificate).sources("m")[0]
        server.shutdown()
        ended.set()


def test_a_copy_is_encrypted_and_only_for_this_run(offered):
    with open_url(offered, start=8) as response:
        assert response.read() == b"weights"
    with pytest.raises(OSError, match=r"reset|closed"):
        open_url(replace(offered, url=offered.url.replace("https", "http")))
    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        open_url(replace(offered, trusted=one_time_identity.__wrapped__()[0]))


def test_a_packed_copy_that_is_cut_short_is_refused(offered, tmp_path, monkeypatch):
    def pull():
        peers.FromPeer([offered]).pull(tmp_path / "copy", lambda doing: None, 30)

    pull()
    assert (tmp_path / "copy").read_text() == "private weights"
    send = peers._Handler.send_file
    monkeypatch.setattr(
        peers._Handler, "send_file", lambda to, file, size: send(to, file, size + 5)
    )
    with pytest.raises(Failure, match="broke off"):
        pull()
