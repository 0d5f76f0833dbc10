"""A download asks the Hub seldom, waits when told to, and outlives its address and its token."""

import hashlib
import random
import ssl
import subprocess
import threading
import time
from dataclasses import replace

import pytest

from sparkform.agent import segments
from sparkform.agent.backoff import LONGEST_WAIT, asked_pause
from sparkform.agent.download import File, download
from sparkform.agent.registry import Repository
from sparkform.agent.system import Failure
from sparkform.agent.web import Source
from sparkform.lock.hub_access import file_source
from sparkform.resources.content.artifacts.host.fetch import Wanted, obtain
from sparkform.spec import Hub
from support.hub import HubHandler, Listener, Proxy
from support.registry import PASSWORD, USER, digest_of

SEGMENTS = 320
CONTENT = random.Random(2).randbytes(SEGMENTS * 1000 - 1)
FILE = File("m.gguf", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def source(own_hub, monkeypatch):
    monkeypatch.setattr(segments, "SHORTEST", 1)
    monkeypatch.setattr(segments, "LONGEST", 1000)
    own_hub.publish("o/m", {FILE.name: CONTENT})
    return file_source(Hub(), "o/m", "main", FILE.name)


@pytest.fixture
def fetch(source, tmp_path, pauses):
    def run(report=lambda size: None, **keys):
        download(replace(source, **keys), FILE, tmp_path / "partial", report)
        assert (tmp_path / "partial").read_bytes() == CONTENT

    return run


def ranges(hub):
    return [request for request in hub.requests if request.listener == "cdn"]


def test_320_segments_cost_one_request_to_the_resolver(fetch, own_hub):
    fetch()
    assert [(r.method, r.headers["Range"]) for r in own_hub.resolver_requests()] == [("HEAD", None)]
    assert len(ranges(own_hub)) == SEGMENTS


@pytest.mark.parametrize("midway", [False, True], ids=["at the start", "as the address expires"])
def test_a_429_of_40_seconds_is_waited_out_aloud(source, own_hub, root, monkeypatch, midway):
    waited, said, is_said = [], set(), threading.Event()
    own_hub.clock = lambda: sum(waited)
    # Time passes only once the owner has been told why.
    monkeypatch.setattr(time, "sleep", lambda seconds: is_said.wait(10) and waited.append(seconds))

    def progress(doing, done=0, total=0):
        if not total:
            said.add(doing)
            is_said.set()
        elif midway and done > total // 2 and not own_hub.signing_key:
            own_hub.limit("resolvers", 40)
            own_hub.signing_key = 1

    own_hub.limit("resolvers", 0 if midway else 40)
    obtain(progress, root, Wanted(FILE, [source]), root / "m.gguf")
    assert (root / "m.gguf").read_bytes() == CONTENT
    assert (waited, len(own_hub.resolver_requests())) == ([41], 2 + midway)
    assert said == {
        "127.0.0.1 answered HTTP 429; waiting 41 s, as it asks; "
        "a token in `hub.token` or HF_TOKEN raises the limit"
    }


@pytest.mark.parametrize("seconds", [1, 40, 300, 10**8])
def test_a_hub_that_never_opens_is_given_up(fetch, own_hub, pauses, seconds):
    own_hub.clock = lambda: 0
    own_hub.limit("resolvers", seconds)
    with pytest.raises(Failure, match=r"did not deliver m\.gguf: HTTP 429; a token"):
        fetch()
    assert 0 < sum(pauses) <= min(5 * (seconds + 1), LONGEST_WAIT)
    assert len(own_hub.requests) == len(pauses) + 1


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"RateLimit": '"resolvers";r=0;t=40'}, 41),
        ({"RateLimit": '"api"; r=7; t=200, "resolvers"; r=0; t=0'}, 1),
        ({"RateLimit": '"api";r=499;t=290'}, 0),
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "²", "RateLimit": "r=0;t=soon"}, 0),
    ],
)
def test_the_pause_that_a_server_asks_for(headers, seconds):
    assert asked_pause(headers) == seconds


def test_a_renamed_repository_keeps_its_token_and_one_address(fetch, own_hub):
    own_hub.publish("o/new", {FILE.name: CONTENT}, token="hunter2")
    own_hub.renamed["o/m"] = "o/new"
    fetch(token="hunter2")
    assert len(own_hub.resolver_requests()) == 2
    assert {request.headers["Authorization"] for request in ranges(own_hub)} == {None}


@pytest.mark.parametrize(
    ("setting", "value"), [("head_status", 405), ("head_status", 501), ("signs_method", True)]
)
def test_a_mirror_with_no_address_to_keep_is_asked_for_each_range(fetch, own_hub, setting, value):
    setattr(own_hub, setting, value)
    fetch()
    assert SEGMENTS < len(own_hub.resolver_requests()) <= SEGMENTS + 2


def test_a_proxy_that_refuses_the_storage_is_named_and_the_signature_is_not(fetch, own_hub):
    with Proxy(allow=[own_hub.url]) as proxy:
        words = r"403, at its storage 127\.0\.0\.1; check that the proxy allows 127\.0\.0\.1$"
        with pytest.raises(Failure, match=words):
            fetch(proxy=proxy.url)
        own_hub.cdn_url = own_hub.cdn_url.replace("http://127.0.0.1", "https://localhost")
        with pytest.raises(Failure, match=r"Tunnel.*check that the proxy allows localhost$"):
            fetch(proxy=proxy.url)


@pytest.mark.parametrize(("platform", "cure"), [("darwin", "Install Cert"), ("linux", "its CA")])
def test_a_certificate_that_python_does_not_trust_is_the_cause(
    fetch, own_hub, tmp_path, monkeypatch, pauses, platform, cure
):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=hub -keyout key -out certificate"
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    own_hub.listeners.append(listener := Listener("hub", "127.0.0.1", HubHandler, own_hub))
    listener.socket = context.wrap_socket(listener.socket, server_side=True)
    monkeypatch.setattr("sparkform.agent.web.sys", type("sys", (), {"platform": platform}))
    with pytest.raises(Failure, match=f"certificate verify failed.*{cure}"):
        fetch(url=listener.url.replace("http", "https"))
    assert pauses == []


@pytest.mark.parametrize("name", ["org/x", "private/x"])
def test_a_layer_resumes_after_its_token_has_expired(registry, tmp_path, pauses, name):
    registry.store(name, "blobs", digest_of(CONTENT), "", CONTENT)
    repository = Repository(registry.name, name, f"{USER}:{PASSWORD}")
    source = repository.source(f"blobs/{digest_of(CONTENT)}")
    registry.outlast_after = len(CONTENT) // 3 + 1
    download(source, FILE, tmp_path / "layer", int)
    assert ((tmp_path / "layer").read_bytes(), pauses) == (CONTENT, [])
    assert sum(path.startswith("/token?") for path in registry.requests) == 3


def test_a_registrys_refusal_does_not_speak_of_the_hub(registry, tmp_path):
    registry.store("private/x", "blobs", digest_of(CONTENT), "", CONTENT)
    source = Repository(registry.name, "private/x").source(f"blobs/{digest_of(CONTENT)}")
    with pytest.raises(Failure, match=r"HTTP 401; check its login under `registries`$"):
        download(source, FILE, tmp_path / "layer", int)


def test_a_source_with_no_advice_gives_none(own_hub, tmp_path):
    with pytest.raises(Failure, match=r"refused m\.gguf: HTTP 404$"):
        download(Source(f"{own_hub.url}/absent"), FILE, tmp_path / "partial", int)
